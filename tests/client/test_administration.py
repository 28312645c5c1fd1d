import io
import json
import os

import httpx
import numpy as np
import pytest
from tpu_embedding_client import (
    Conflict,
    Forbidden,
    Invalid,
    NoRoom,
    NotFound,
    OperationFailed,
    TooLarge,
    Unauthenticated,
)

from tests.support.server import ROOT, Server

HOST = {"placement": "host"}
WORDS = b"king 1.0 2.0\nqueen 3.0 4.0\n"


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    """A server with keys and an import root, whose snapshots hold only these tests' tables."""
    root = tmp_path_factory.mktemp("locked")
    (root / "a b&c.vec").write_bytes(WORDS)
    keys = {"EMBED_ADMIN_KEYS": "admin", "EMBED_READ_KEYS": "reader"}
    with Server(root / "data", "--import-root", root, env=keys) as running:
        yield running


def test_engines_tables_and_aliases(client, name):
    alias, spec = f"{name}.live", {"dim": 1, "max_rows": 1} | HOST
    assert client.create_engine(name, {"a": spec}).tables["a"].spec["max_rows"] == 1
    with pytest.raises(NoRoom):
        client.upsert(name, "a", [1, 2], [[1], [2]])
    with pytest.raises(TooLarge):
        client.search(name, "a", [1], k=10**6)
    assert client.patch_table(name, "a", max_rows=None).tables["a"].spec["max_rows"] is None
    assert set(client.add_table(name, "b", spec).tables) == {"a", "b"}
    assert set(client.drop_table(name, "a").tables) == {"b"}

    assert client.set_alias(alias, name).previous is None
    assert client.list_engines().aliases[alias] == client.get_engine(alias).name == name
    for call in (
        lambda: client.set_alias(alias, name, if_engine="another"),
        lambda: client.delete_alias(alias, if_engine="another"),
        lambda: client.delete_engine(name),
    ):
        with pytest.raises(Conflict):
            call()
    assert client.delete_alias(alias, if_engine=name).previous == name
    assert client.delete_engine(name).version == client.min_version
    with pytest.raises(NotFound, match=name):
        client.get_engine(name)


def test_a_name_cannot_lead_to_another_route(client, engine):
    for table in ("..", ".", "", "../.."):
        with pytest.raises(ValueError, match="valid name"):
            client.drop_table(engine, table)
    with pytest.raises(ValueError, match="valid name"):
        client.delete_engine(f"{engine}/tables/int64")
    for ending in ("?x", "#x", " é", "%2Ftables%2Fint64", "\r\nx: y"):
        with pytest.raises((NotFound, Invalid)):
            client.delete_engine(engine + ending)
    assert len(client.get_engine(engine).tables) == 4


def test_the_servers_own_state(client):
    assert client.ready() and client.live().state == "ready"
    assert [device.ordinal for device in client.node().devices] == [0, 1]
    assert "# TYPE embed_" in client.metrics()


def test_the_url_and_key_come_from_the_environment_or_arguments(connect, locked, monkeypatch):
    with pytest.raises(Unauthenticated):
        connect(locked.url).list_engines()
    monkeypatch.setenv("EMBED_URL", f"{locked.url}/")
    monkeypatch.setenv("EMBED_KEY", "reader\n")
    with pytest.raises(Forbidden):
        connect(None).delete_engine("absent")
    with pytest.raises(NotFound):
        connect(None, key="admin").delete_engine("absent")


def test_a_file_goes_in_and_comes_out(client, name, tmp_path):
    matrix = np.arange(2 * 150_000, dtype=np.float32).reshape(-1, 2)  # More than one piece.
    np.save(tmp_path / "in.npy", matrix)
    size, sent, received = (tmp_path / "in.npy").stat().st_size, [], []

    imported = client.import_table(
        name, "t", tmp_path / "in.npy", progress=lambda *report: sent.append(report), **HOST
    )
    exported = client.export_table(
        name, "t", tmp_path / "out.npy", progress=lambda *report: received.append(report)
    )

    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), matrix)
    assert (imported.rows, imported.key) == (len(matrix), "index")
    assert exported.version >= imported.version == client.min_version
    assert len(sent) > 1 and sent[-1] == (size, size)
    assert received[-1] == (exported.bytes, exported.bytes)
    client.delete_engine(name)


def test_an_import_from_an_open_file_or_a_pipe(client, name):
    file = io.BytesIO(b"skipped\n" + WORDS)
    file.readline()
    assert client.import_table(name, "t", file, format="word2vec", dry_run=True).rows == 2
    with pytest.raises(NotFound):
        client.get_engine(name)

    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as pipe:
        os.write(writing, WORDS)
        os.close(writing)
        client.import_table(name, "t", pipe, format="word2vec", dry_run=False, **HOST)
    assert client.lookup(name, "t", ["queen"]).tolist() == [[3, 4]]

    with pytest.raises(TypeError, match="binary"):
        client.import_table(name, "t", io.StringIO(), format="csv")
    with pytest.raises(ValueError, match="format"):
        client.import_table(name, "t", io.BytesIO())


def test_a_refused_export_leaves_the_path_as_it_was(client, engine, tmp_path):
    path = tmp_path / "out.npy"
    path.write_text("earlier")
    with pytest.raises(Invalid):
        client.export_table(engine, "string", path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")

    os.mkfifo(tmp_path / "pipe.npy")
    with pytest.raises(ValueError, match="regular file"):
        client.export_table(engine, "index", tmp_path / "pipe.npy")


@pytest.mark.parametrize("started", [False, True], ids=["waited", "started"])
def test_a_source_a_snapshot_and_a_restore(connect, locked, name, started):
    client = connect(locked.url, key="admin")

    def run(whole, start, *arguments, **options):
        if not started:
            return whole(*arguments, **options)
        pending = start(*arguments, **options)
        result = client.wait(pending)
        assert client.get_operation(pending.id).state == "succeeded"
        return result

    assert run(client.import_table, client.start_import, name, "t", source="a b&c.vec").rows == 2
    version = run(client.take_snapshot, client.start_snapshot).version
    assert version in [one.version for one in client.list_snapshots() if one.pinned]
    client.delete(name, "t", ["king"])
    old = run(client.restore, client.start_restore, f"{name}-old", engine=name, version=version)
    assert old.version == client.min_version
    assert client.lookup(old.name, "t", ["king"]).tolist() == [[1, 2]]
    client.delete_snapshot(version)
    assert version not in [one.version for one in client.list_snapshots() if one.pinned]


def test_started_work_that_fails(client, name):
    pending = client.start_import(
        name, "t", io.BytesIO(WORDS), format="word2vec", expect_rows=3, **HOST
    )
    with pytest.raises(OperationFailed) as failed:
        client.wait(pending)
    assert (failed.value.code, failed.value.field) == ("unexpected_rows", "expect_rows")


def test_every_route_has_a_method(connect, server, tmp_path):
    """A new route fails this until the client can call it."""
    called = set()

    def note(request):
        called.add((request.method.lower(), request.url.path))
        return httpx.Response(404)

    client = connect(server.url, note)
    engine, table = "{engine}", "{table}"
    for method, *arguments in (
        *[(plain,) for plain in ("list_engines", "node", "ready", "live", "metrics")],
        *[(plain,) for plain in ("take_snapshot", "list_snapshots")],
        *[(plain, engine) for plain in ("get_engine", "delete_engine", "update")],
        *[(plain, engine, table, []) for plain in ("lookup", "search", "add_table")],
        *[(plain, engine, table) for plain in ("patch_table", "drop_table", "keys", "stats")],
        *[(plain, engine, {}) for plain in ("create_engine", "import_tables")],
        ("set_alias", "{alias}", engine),
        ("delete_alias", "{alias}"),
        ("get_operation", "{id}"),
        ("delete_snapshot", 7),
    ):
        with pytest.raises(NotFound):
            getattr(client, method)(*arguments)
    for call in (
        lambda: client.score(engine, table, [], candidates=[]),
        lambda: client.import_table(engine, table, source="a.npy"),
        lambda: client.export_table(engine, table, tmp_path / "a.npy"),
        lambda: client.restore("{new}", engine=engine, version=1),
    ):
        with pytest.raises(NotFound):
            call()

    paths = json.loads((ROOT / "docs/openapi.json").read_text())["paths"]
    routes = {(verb, path.replace("{version}", "7")) for path in paths for verb in paths[path]}
    routes -= {("head", path) for verb, path in routes if verb == "get"}
    assert called == {route for route in routes if not route[1].startswith("/v2")}
