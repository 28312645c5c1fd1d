"""How an import of many tables arrives: as sources under the root, or as a multipart body."""

import gzip
import json

import httpx
import pytest

from tests.api.files import parquet
from tests.api.support import decoded, raw_request, refused
from tests.durability.helpers import ASYNC, finished
from tests.support.server import Server, wait_until

ONE = {"t": {"source": "t", "format": "csv", "mode": "upsert"}}
FOLDER = {"t": {"source": "d/", "format": "csv"}}
REQUEST = "request", (None, json.dumps({"tables": ONE}))
FILE = "t", ("t.csv", "1,1,2\n")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    (root / "parts").mkdir()
    (root / "parts/part-10.csv.gz").write_bytes(gzip.compress(b"1,3,3\n"))
    (root / "parts/part-2.csv").write_text("1,1,1\n2,2,2\n")
    (root / "gone.parquet").write_bytes(parquet(key=[2]))
    return root


@pytest.fixture(scope="module")
def server(tmp_path_factory, root):
    flags = "--import-root", root, "--max-features", 4
    keys = {"EMBED_ADMIN_KEYS": "admin", "EMBED_WRITE_KEYS": "write"}
    own = Server(tmp_path_factory.mktemp("bodies") / "data", *flags, env=keys)
    own.start(headers={"authorization": "Bearer admin"})
    yield own
    own.stop()


def post(engine, **request):
    return decoded(engine.api.server.http.post(f"{engine.path}/import", **request))


def encode(*parts):
    request = httpx.Request("POST", "http://127.0.0.1", files=parts)
    return request.read(), {"content-type": request.headers["content-type"]}


def test_sources_under_the_root(encoded):
    engine = encoded.engine()
    path, parts = f"{engine.path}/import", {"source": "parts/", "format": "csv"}
    encoded.call("POST", path, {"tables": {"t": parts, "u": parts}, "label": "0"})
    delta = {"tables": {"t": {"delete_source": "gone.parquet"}}, "label": "1", "if_label": "0"}
    done = finished(encoded.server, encoded.call("POST", path, delta, ASYNC))
    assert done["result"]["tables"] == {"t": {"rows": 0, "deleted": 1, "warnings": []}}
    assert (engine.rows([1, 2]), engine.rows([1, 2], "u")) == ([[3, 3], [0, 0]], [[3, 3], [2, 2]])
    for source, status in (("absent", 404), ("../x", 422)):
        with engine.refuses(status, field="tables.t.delete_source"):
            encoded.call("POST", path, {"tables": {"t": {"delete_source": source}}})


def test_scope_limits_and_stray_input(plain):
    engine = plain.create(t={"dim": 2})
    with engine.refuses(403):
        engine.publish(ONE, {"t": "1,1,2\n"}, headers={"authorization": "Bearer write"})
    with engine.refuses(413, "too_many_features"):
        post(engine, json={"tables": dict.fromkeys("abcde", ONE["t"])})
    with engine.refuses(413, "body_too_large"):
        post(engine, content=gzip.compress(b" " * (2 << 20)), headers={"content-encoding": "gzip"})
    with engine.refuses(415):
        post(engine, json={"tables": ONE}, headers={"content-encoding": "br"})
    with engine.refuses(422, "unknown_field"):
        post(engine, files=[REQUEST, FILE], params={"dry_run": True})
    with engine.refuses(422, "invalid_name", "tables"):
        post(engine, json={"tables": {"a/b": ONE["t"]}})
    with engine.refuses(422, "invalid_field", "tables"):
        post(engine, json={"tables": {}})
    with engine.refuses(422, "invalid_field", "label"):
        post(engine, json={"tables": {}, "label": "x" * 1025})


def test_a_file_goes_by_its_field_or_its_filename_and_may_be_gzip(plain):
    packed = gzip.compress(b"1,1,2\n")
    body, headers = encode(REQUEST, FILE)
    for request in (
        {"files": [REQUEST, ("file", ("t", "1,1,2\n"))]},
        {"files": [REQUEST, ("t", ("t.csv.gz", packed))]},
        {"files": [REQUEST, ("t", ("t", packed, "text/csv", {"Content-Encoding": "gzip"}))]},
        {"content": gzip.compress(body), "headers": headers | {"content-encoding": "gzip"}},
    ):
        engine = plain.engine()
        post(engine, **request)
        assert engine.rows([1]) == [[1, 2]]


def test_an_uploaded_folder_is_read_as_one_under_the_root(plain):
    engine = plain.engine()
    parts = {"d/part-10": "1,3,3\n", "d/part-2": "1,1,1\n", "d/_SUCCESS": "", "d/.part-2.crc": "x"}
    for extra, says in (
        ("d/_temporary/0", "still holds"),
        ("d/day=1/part-0", "holds the folder"),
        ("d/x-1-of-3", "1 of the 3"),
    ):
        with refused(422, "invalid_source", "tables.t.source", says):
            engine.publish(FOLDER, parts | {extra: ""})
    engine.publish(FOLDER, parts)
    assert engine.rows([1]) == [[3, 3]]


@pytest.mark.parametrize("name", ["../../kept", "/", "..", "é" * 300, "a b;c=d"])
def test_a_files_name_is_only_text(plain, name):
    engine, name = plain.engine(), f"{name}."
    engine.publish({"t": {"source": name, "format": "csv"}}, {name: "1,1,2\n"})
    assert engine.rows([1]) == [[1, 2]]
    data_dir = plain.server.data_dir
    assert not [*data_dir.parent.rglob("kept*"), *(data_dir / "scratch").iterdir()]


def test_a_malformed_body_changes_nothing_and_leaves_nothing(plain):
    engine = plain.create(t={"dim": 2})
    body, headers = encode(REQUEST, FILE)
    for request, status, says in (
        ({"files": [FILE, REQUEST]}, 400, "first part"),
        ({"files": [("t", ("t", bytes(2 << 20))), REQUEST]}, 413, "first part"),
        ({"files": [REQUEST]}, 422, "no file for 't'"),
        ({"files": [REQUEST, FILE, FILE]}, 422, "twice"),
        ({"files": [REQUEST, FILE, ("u", ("u", "1"))]}, 422, "no source"),
        ({"files": [REQUEST, ("t", ("t.gz", "1,1,2\n"))]}, 422, "not gzip"),
        ({"content": body[:-20], "headers": headers}, 400, "last boundary"),
        ({"content": body.replace(b"Content-", b"Content "), "headers": headers}, 400, "multipart"),
        ({"content": body, "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
    ):
        with engine.refuses(status, says=says):
            post(engine, **request)
    wait_until(lambda: not any((plain.server.data_dir / "scratch").iterdir()), "a clean scratch")


def test_a_retry_with_another_boundary_is_a_repeat(plain):
    engine, key = plain.engine(), {"idempotency-key": "hour-1"}
    tables = {name: {"source": name, "format": "csv"} for name in "tu"}
    files, labels = {"t": "1,1,2\n", "u": "2,3,4\n"}, {"label": "1", "if_label": None}
    first = engine.publish(tables, files, key, **labels)
    engine.upsert([1], [[9, 9]])
    assert engine.publish(tables, dict(reversed(files.items())), key, **labels) == first
    with engine.refuses(422, "idempotency_key_reused"):
        engine.publish(tables, {"t": files["u"], "u": files["t"]}, key, **labels)
    started = [
        engine.publish(ONE, {"t": "5,5,5\n"}, ASYNC | {"idempotency-key": "2"}) for _ in "12"
    ]
    assert started[0] == started[1]
    assert finished(plain.server, started[0])["result"]["version"] == first["version"] + 2
    assert engine.rows([1]) == [[9, 9]]


def test_a_wrong_label_is_refused_before_the_files_arrive(plain):
    engine = plain.create(t={"dim": 2})
    request = json.dumps({"tables": ONE, "label": "2", "if_label": "1"})
    body, headers = encode(("request", (None, request)), ("t", ("t", bytes(4 << 20))))
    headers |= {"authorization": "Bearer admin", "idempotency-key": "new"}
    path = f"{engine.path}/import"
    with raw_request(plain.server, path, body[: 1 << 20], len(body), headers) as connection:
        assert json.load(connection.getresponse())["error"]["code"] == "label_mismatch"
