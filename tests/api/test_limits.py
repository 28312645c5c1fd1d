"""Each limit at its edge on a server with small ones, and the defaults just past theirs."""

import json
from random import Random

import pytest
from msgspec import Raw

from app.api.bodies.encodings import JSON
from tests.api.support import SGD, Api, decoded, raw_request, refused
from tests.support.server import Server

LIMITS = {
    "--max-body-bytes": "8KiB",
    "--max-keys": 10,
    "--max-features": 3,
    "--max-reply-bytes": 320,
    "--max-key-bytes": 4,
    "--max-k": 5,
    "--max-search-work": 1000,
}
TABLES = {
    "t": {"dim": 2, "optimizer": SGD},
    "words": {"dim": 2, "key": "string"},
    "wide": {"dim": 16, "optimizer": SGD},
}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    flags = [part for flag in LIMITS.items() for part in flag]
    with Server(tmp_path_factory.mktemp("strict") / "data", *flags) as server:
        yield server


@pytest.fixture(params=["json", "msgpack", "packed"])
def engine(strict, request):
    return Api(strict, request.param).create(**TABLES)


def test_keys_and_bags_are_counted_over_the_whole_request(engine):
    def two(first, second):
        return engine.lookup({"t": first, "again": {"table": "t"} | second})

    two({"keys": [1] * 6}, {"keys": [1] * 4})
    two({"keys": [], "lengths": [0] * 6}, {"keys": [], "lengths": [0] * 4})
    engine.rows([",,,,"] * 10, "words")
    for request in (
        lambda: engine.rows([1] * 11),
        lambda: engine.rows(["a"] * 11, "words"),
        lambda: two({"keys": [1] * 6}, {"keys": [1] * 5}),
        lambda: two({"keys": [1] * 10}, {"keys": [1]}),
        lambda: two({"keys": [], "lengths": [0] * 6}, {"keys": [], "lengths": [0] * 5}),
        lambda: engine.update(delete={"t": {"keys": [1] * 6}, "wide": {"keys": [1] * 5}}),
        lambda: engine.search(vectors=[[1, 2]] * 11, k=1),
        lambda: engine.search(vectors=[[1, 2]] * 2, k=1, exclude=[[1] * 6, [1] * 5]),
    ):
        with engine.refuses(413, "too_many_keys", says="--max-keys"):
            request()


def test_statistics_keep_their_default_sample(strict):
    engine = Api(strict).create(t={"dim": 1, "key": "index", "rows": 10_001})
    path = f"{engine.path}/tables/t"
    assert strict.call("GET", f"{path}/stats")["sampled"] == 10_000
    strict.call("GET", f"{path}/stats?sample=10001", status=413)
    strict.call("GET", f"{path}/keys?sample=11", status=413)


def test_features(engine):
    features = {name: {"table": "t", "keys": []} for name in "abcd"}
    engine.lookup({name: features[name] for name in "abc"})
    with refused(413, "too_many_features"):
        engine.lookup(features)
    with refused(413, "too_many_features"):
        engine.update(gradients={name: f | {"values": []} for name, f in features.items()})
    with refused(413, "too_many_features"):
        engine.api.create(**TABLES, one_more={"dim": 2})


@pytest.mark.parametrize("count", [4, 16, 300])
def test_learning_rates_are_counted_before_they_are_read(engine, count):
    engine.update(learning_rates={"t": 1, "wide": 1})
    engine.update(learning_rates=None)
    with engine.refuses(422, "invalid_field", "learning_rates.t0"):
        engine.update(learning_rates={f"t{n}": "fast" for n in range(3)})
    with engine.refuses(413, "too_many_features", says="--max-features"):
        engine.update(learning_rates={f"t{n}": "fast" for n in range(count)})


def test_learning_rates_of_the_wrong_type_are_refused_unread(strict):
    engine = Api(strict, "json").create(**TABLES)
    with engine.refuses(422, "invalid_field", "learning_rates"):
        engine.update(learning_rates=[0.1] * 20)
    # A reader that went inside the rate would blame the repeated name.
    body = b'{"learning_rates": {"t": {"a": 1, "a": 2}}}'
    reply = strict.http.post(f"/v1/engines/{engine.name}/update", content=body)
    assert (reply.status_code, reply.json()["error"]["field"]) == (422, "learning_rates.t")


def test_values_are_counted_as_float32_whether_read_or_written(engine):
    engine.rows(range(5), "wide")
    engine.rows(range(10), "wide", lengths=[10])
    with refused(413, "too_many_values", says="--max-reply-bytes"):
        engine.lookup({"wide": {"keys": [1] * 6}}, dtype="float16")
    with engine.refuses(413, "too_many_values"):
        engine.step(range(6), [[1] * 16], "wide", lengths=[6])
    engine.upsert(range(5), [[1, 2]] * 5)
    with refused(413, "too_many_values"):
        engine.search(vectors=[[1, 2]] * 10, k=5)


def test_a_string_key_is_measured_in_bytes(engine):
    engine.upsert(["abcd", "éé"], [[1, 2]] * 2, "words")
    with refused(413, "key_too_long", "features.words.keys[1]"):
        engine.rows(["a", "ééé"], "words")
    with refused(413, "key_too_long", "features.words.padding_key"):
        engine.rows(["a"], "words", padding_key="abcde")
    with engine.refuses(413, "key_too_long"):
        engine.load("abcde 1 2\n", "word2vec", "words", mode="upsert")


def test_k(engine):
    engine.search(vectors=[[1, 2]], k=5)
    with refused(413, "k_too_large", "k"):
        engine.search(vectors=[[1, 2]], k=6)


def test_a_body_is_limited_however_it_is_sent_unless_it_is_an_import(strict):
    engine = Api(strict).create(**TABLES)
    path, fits = f"{engine.path}/lookup", b'{"features": {}}'.ljust(8192)
    decoded(strict.http.post(path, content=fits))
    for content in (fits + b" ", iter([fits, b" "])):
        with refused(413, "body_too_large"):
            decoded(strict.http.post(path, content=content))
    assert engine.load("".join(f"{key},1,2\n" for key in range(2000)), "csv")["rows"] == 2000


def test_the_default_body_limit_refuses_before_the_body_comes(server):
    with raw_request(server, "/v1/engines/any/update", b"", (64 << 20) + 1) as connection:
        reply = connection.getresponse()
        assert (reply.status, json.load(reply)["error"]["code"]) == (413, "body_too_large")


def test_a_body_that_stalls_gets_408(tmp_path):
    with (
        Server(tmp_path / "data", "--body-timeout-seconds", 1) as server,
        raw_request(server, "/v1/engines/any/update", b"{", 2) as connection,
    ):
        reply = connection.getresponse()
        assert (reply.status, json.load(reply)["error"]["code"]) == (408, "body_timeout")


def test_the_other_defaults(encoded):
    engine = encoded.create(t={"dim": 1}, wide={"dim": 16384}, words={"dim": 1, "key": "string"})
    assert engine.rows([0] * 2**20, lengths=[2**20]) == [[0]]
    assert len(engine.lookup({f"f{n}": {"table": "t", "keys": [0]} for n in range(1024)})) == 3
    engine.rows(["x" * 1024], "words")
    engine.search(vectors=[[1]], k=10_000)
    for code, features in [
        ("too_many_keys", {"t": {"keys": [0] * (2**20 + 1)}}),
        ("too_many_keys", {"t": {"keys": [], "lengths": [0] * (2**20 + 1)}}),
        ("too_many_features", {f"f{n}": {"table": "t", "keys": []} for n in range(1025)}),
        ("too_many_features", {f"f{n}": {"table": "t", "keys": []} for n in range(30_000)}),
        ("too_many_values", {"wide": {"keys": [0] * 4097}}),
        ("key_too_long", {"words": {"keys": ["x" * 1025]}}),
    ]:
        with refused(413, code):
            engine.lookup(features)


def test_a_search_with_too_much_work_is_refused(strict):
    spec = {"dim": 2, "key": "index", "rows": 500}
    strict.call("PUT", "/v1/engines/searched", {"tables": {"t": spec}})
    path, search = "/v1/engines/searched/search", {"table": "t", "k": 1}
    assert len(strict.call("POST", path, search | {"vectors": [[1, 0]]})["keys"]) == 1
    refusal = strict.call("POST", path, search | {"vectors": [[1, 0]] * 2}, 413)
    assert refusal["error"]["code"] == "search_too_large"


def test_a_write_with_a_stray_parameter_changes_nothing(strict):
    before = strict.call("PUT", "/v1/engines/stray", {"tables": {"t": {"dim": 1}}})
    upsert = {"upsert": {"t": {"keys": [1], "values": [[1]]}}}
    for method, path, body in (("POST", "/update", upsert), ("DELETE", "", None)):
        refusal = strict.call(method, f"/v1/engines/stray{path}?dry_run=true", body, 422)
        assert refusal["error"]["field"] == "dry_run"
    point = {"engine": "stray", "version": before["version"]}
    for method, path, body in (
        ("POST", "/v1/snapshots", None),
        ("DELETE", "/v1/snapshots/0", None),
        ("POST", "/v1/engines/stray-copy/restore", point),
    ):
        assert strict.call(method, f"{path}?dry_run=true", body, 422)["error"]["field"] == "dry_run"
    assert strict.call("GET", "/v1/engines/stray") == before


def test_a_body_on_a_write_that_takes_none_changes_nothing(strict):
    before = strict.call("PUT", "/v1/engines/kept", {"tables": {"t": {"dim": 1}}})
    pinned = strict.call("POST", "/v1/snapshots", {})["version"]
    for method, path, body in (
        ("DELETE", "/v1/engines/kept/tables/t", {"keys": [1]}),
        ("DELETE", "/v1/engines/kept", {"tables": ["t"]}),
        ("POST", "/v1/snapshots", {"engine": "kept"}),
        ("DELETE", f"/v1/snapshots/{pinned}", {"engine": "kept"}),
    ):
        assert "takes no body" in strict.call(method, path, body, 422)["error"]["message"]
    assert strict.call("GET", "/v1/engines/kept") == before
    strict.call("DELETE", f"/v1/snapshots/{pinned}", content=b"\xef\xbb\xbf{ }\n")
    assert strict.call("DELETE", "/v1/engines/kept/tables/t", {})["tables"] == {}


def test_a_parameter_with_two_values_changes_nothing(strict):
    before = strict.call("PUT", "/v1/engines/torn", {"tables": {"t": {"dim": 1}}})
    path = "/v1/engines/torn/tables/t/import?format=csv&dry_run=true&dry_run=false"
    assert strict.call("POST", path, status=422, content="1,0.5\n")["error"]["field"] == "dry_run"
    assert strict.call("GET", "/v1/engines/torn") == before
    strict.call("PUT", "/v1/aliases/torn-live", {"engine": "torn"})
    for method, body in (("PUT", {"engine": "torn"}), ("DELETE", {})):
        path = "/v1/aliases/torn-live?if_engine=other"
        refusal = strict.call(method, path, body | {"if_engine": "torn"}, 422)
        assert refusal["error"]["field"] == "if_engine"


def test_an_export_refuses_to_pass_for_another_version(strict):
    strict.call("PUT", "/v1/engines/exported", {"tables": {"t": {"dim": 1}}})
    path = "/v1/engines/exported/tables/t/export?format=parquet&version=1"
    assert strict.call("GET", path, None, 422)["error"]["field"] == "version"


def test_a_read_refuses_a_field_sent_as_a_parameter(strict):
    strict.call("PUT", "/v1/engines/misplaced", {"tables": {"t": {"dim": 1}}})
    lookup, search = {"features": {"t": {"keys": [1]}}}, {"table": "t", "vectors": [[1]], "k": 1}
    for route, body in (("lookup", lookup), ("search", search)):
        refusal = strict.call("POST", f"/v1/engines/misplaced/{route}?min_version=9", body, 422)
        assert refusal["error"]["field"] == "min_version"


def test_an_optimizer_without_a_type_is_told_so(strict):
    spec = {"dim": 1, "optimizer": {"learning_rate": 0.1}}
    error = strict.call("PUT", "/v1/engines/untyped", {"tables": {"t": spec}}, 422)["error"]
    assert error["message"] == "tables.t.optimizer.type is required."


@pytest.mark.parametrize("seed", range(20))
def test_json_items_are_counted_exactly_whatever_their_strings_hold(seed):
    draw = Random(seed)

    def run_of_items():
        if draw.random() < 0.3:
            return [draw.getrandbits(63) for _ in range(draw.randrange(200))]
        letters = draw.choice([',"\\é', ",", "\\", '"'])
        return ["".join(draw.choices(letters, k=draw.choice([0, 1, 5, 1500])))]

    items = [item for _ in range(60) for item in run_of_items()]
    raw = Raw(json.dumps(items, ensure_ascii=seed % 2).encode())
    assert JSON.holds_more(raw, len(items) - 1)
    assert not JSON.holds_more(raw, len(items))
