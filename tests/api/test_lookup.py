"""Features, keys, initializers and storage types."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from tests.api.support import SGD, T_ROWS, random_rows, refused

UNIFORM = {"type": "uniform", "limit": 1, "seed": 3}


def test_many_features_of_many_tables_come_in_one_reply(api):
    other = "host" if api.placement == "device" else "device"
    engine = api.create(users={"dim": 2, "key": "string", "placement": other}, items={"dim": 2})
    engine.upsert(["ana"], [[0.5, 1]], "users")
    version = engine.upsert([7, 3], [[1, 2], [3, 4]], "items")["version"]
    history = {"table": "items", "keys": [7, 3, 9], "lengths": [2, 0, 1], "combiner": "mean"}
    reply = engine.lookup({"users": {"keys": ["ana"]}, "history": history}, min_version=version)
    for found in reply["features"].values():
        found["values"] = found["values"].tolist()
    assert reply.pop("version") >= version
    assert reply == {
        "engine": engine.name,
        "features": {
            "users": {"shape": [1, 2], "values": [[0.5, 1]], "missing": []},
            "history": {"shape": [3, 2], "values": [[2, 3], [0, 0], [0, 0]], "missing": [2]},
        },
    }


def test_combiners_and_weights(api):
    t = api.create_t()
    assert t.rows([0, 1, 3], lengths=[2, 1]) == [[4, 6], [7, 8]]
    weighted = np.array([[3 * 1 + 4 * 3, 3 * 2 + 4 * 4]])
    for combiner, divisor in [("sum", 1), ("mean", 7), ("sqrtn", 5)]:
        got = t.rows([0, 1], lengths=[2], weights=[3, 4], combiner=combiner)
        np.testing.assert_allclose(got, weighted / divisor, rtol=1e-6)


def test_nothing_may_be_looked_up(api):
    engine = api.create(t={"dim": 2}, words={"dim": 2, "key": "string"})
    assert engine.lookup({})["features"] == {}
    for table in ("t", "words"):
        assert engine.feature([], table)["shape"] == [0, 2]
        assert engine.feature([], table, lengths=[])["shape"] == [0, 2]
        assert engine.rows([], table, lengths=[0, 0], weights=[], combiner="mean") == [[0, 0]] * 2


def test_padding(api):
    t = api.create_t()
    assert t.rows([-1, 1, -1], padding_key=-1) == [[0, 0], [3, 4], [0, 0]]
    assert t.rows([-1, 1], padding_key="-1", lengths=[2], combiner="sqrtn") == [[3, 4]]
    with refused(422, "key_out_of_range", "features.t.keys[0]"):
        t.rows([-2], padding_key=-1)
    with refused(422, "key_out_of_range", "features.t.padding_key"):
        t.rows([0], padding_key=4)
    words = api.create(t={"dim": 2, "key": "string", "initializer": UNIFORM})
    found = words.feature(["", "a"], padding_key="")
    assert (found["values"][0].tolist(), found["missing"]) == ([0, 0], [1])
    assert words.rows(["<pad>"], padding_key="<pad>", on_missing="error") == [[0, 0]]


def test_on_missing(api):
    t = api.create(t={"dim": 2, "initializer": UNIFORM, "optimizer": SGD})
    t.upsert([1], [[4, 8]])
    (initial,) = t.rows([2])
    assert all(initial)
    bag = {"lengths": [3], "combiner": "mean"}
    counted = t.feature([2, 1, 2], **bag)
    np.testing.assert_allclose(counted["values"], [(2 * np.array(initial) + [4, 8]) / 3], 1e-6)
    skipped = t.feature([2, 1, 2], on_missing="skip", **bag)
    assert skipped["values"].tolist() == [[4, 8]]
    assert counted["missing"] == skipped["missing"] == [0, 2]
    assert t.rows([2, 1], on_missing="skip") == [[0, 0], [4, 8]]
    with refused(422, "key_missing", "features.t.keys[1]", says="2"):
        t.rows([1, 2], on_missing="error")
    assert t.table()["rows"] == 1


@pytest.mark.parametrize(
    ("fields", "code", "field"),
    [
        ({"combiner": "mean"}, "invalid_field", "combiner"),
        ({"weights": [1, 1]}, "invalid_field", "weights"),
        ({"lengths": [2], "combiner": "max"}, "invalid_field", "combiner"),
        ({"lengths": [2], "weights": [1]}, "wrong_shape", "weights"),
        ({"lengths": [2], "weights": [1, 1e39]}, "not_finite", "weights[1]"),
        ({"lengths": [2], "weights": [1, True]}, "invalid_field", "weights[1]"),
        ({"lengths": [1.0, 1]}, "invalid_field", "lengths[0]"),
        ({"lengths": 2}, "invalid_field", "lengths"),
        ({"padding_key": 0.0}, "invalid_field", "padding_key"),
        ({"padding_key": "pad"}, "invalid_key", "padding_key"),
        ({"on_missing": "zero"}, "invalid_field", "on_missing"),
        ({"keys": [[0, 1]]}, "invalid_key", "keys[0]"),
        ({"keys": [0, None]}, "invalid_key", "keys[1]"),
        ({"keys": None}, "invalid_field", "keys"),
        ({"keys": 0}, "invalid_field", "keys"),
        ({"offsets": [0]}, "unknown_field", "offsets"),
    ],
)
def test_a_bad_feature_is_refused_with_its_field(encoded, fields, code, field):
    t = encoded.create_t()
    with refused(422, code, f"features.bad.{field}"):
        t.lookup({"t": {"keys": [0]}, "bad": {"table": "t", "keys": [0, 1]} | fields})


def test_a_bag_that_overflows_is_refused(api):
    with refused(422, "not_finite"):
        api.create_t().rows([3], lengths=[1], weights=[3e38])


@pytest.mark.parametrize("encoding", ["json", "msgpack", "packed"])
@pytest.mark.parametrize(
    ("key_type", "keys"),
    [
        ("int64", [0, -1, -(2**63), 2**63 - 1]),
        ("uint64", [0, 2**63 - 1, 2**63, 2**64 - 1]),
        ("string", ["", "\0", "é", "e\u0301"]),
        ("string", ["7", "07", '",\\', "😀" * 256]),
    ],
)
def test_keys_are_exact(api, key_type, keys):
    t = api.create(t={"dim": 2, "key": key_type})
    t.upsert(keys, T_ROWS)
    assert t.rows(keys) == t.rows(map(str, keys)) == T_ROWS
    assert t.rows(keys, padding_key=keys[3], lengths=[4]) == [[9, 12]]
    assert t.search(vectors=[[-1, 0]])["keys"] == [keys]
    t.delete(keys[1:3])
    assert t.present(keys) == [keys[0], keys[3]]


def test_keys_of_the_wrong_kind_or_range_are_refused(encoded):
    engine = encoded.create(
        **{key: {"dim": 2, "key": key} for key in ("int64", "uint64", "string")}
    )
    for table, key in [("int64", 2**63), ("int64", str(-(2**63) - 1)), ("uint64", -1)]:
        with refused(422, "key_out_of_range", f"features.{table}.keys[1]", says=str(key)):
            engine.rows([0, key], table)
    for key in ["", "1.0", "1e3", " 1", "1\n", "1_0", "0x1", "\u0661", "one"]:
        with refused(422, "invalid_key", "features.int64.keys[0]"):
            engine.rows([key], "int64")
    with refused(422, "invalid_key", "features.string.keys[1]"):
        engine.rows(["1", 1], "string")


def test_initial_rows_depend_only_on_the_initializer_and_the_key(plain):
    spec, keys = {"dim": 8, "initializer": UNIFORM}, list(range(6))
    engine = plain.create(
        t=spec,
        device=spec | {"placement": "device"},
        index=spec | {"key": "index", "rows": 6},
        device_index=spec | {"key": "index", "rows": 6, "placement": "device"},
        trained=spec | {"optimizer": SGD},
        reseeded=spec | {"initializer": UNIFORM | {"seed": 4}},
        a={"dim": 8, "optimizer": SGD},
        b={"dim": 8, "optimizer": SGD},
    )
    rows = engine.rows(keys, on_missing="initial")
    engine.step(keys[::-1], [[0] * 8] * 6, "trained")
    for table in ("device", "index", "device_index", "trained"):
        assert engine.rows(keys, table, on_missing="initial") == rows
    assert not np.isin(engine.rows(keys, "reseeded", on_missing="initial"), rows).any()
    assert not np.isin(engine.rows(keys, "a"), engine.rows(keys, "b")).any()


def test_initializers_have_their_distributions(plain):
    engine = plain.create(
        uniform={"dim": 8, "initializer": {"type": "uniform", "limit": 3}},
        normal={"dim": 8, "initializer": {"type": "truncated_normal", "stddev": 3}},
    )
    # A normal that is cut at two deviations keeps 0.88 of its spread.
    for table, bound, spread in [("uniform", 3, 3 / 3**0.5), ("normal", 6, 3 * 0.8796)]:
        values = np.array(engine.rows(range(2000), table, on_missing="initial"))
        assert 0.98 * bound < np.abs(values).max() <= bound
        assert values.std() == pytest.approx(spread, rel=0.02)
        assert abs(values.mean()) < 0.1


@pytest.mark.parametrize(
    ("dtype", "row_bytes"), [("float32", 32), ("bfloat16", 16), ("float16", 16), ("int8", 16)]
)
def test_storage_types_round_once_and_sum_in_float32(api, random, dtype, row_bytes):
    t = api.create(t={"dim": 8, "dtype": dtype})
    sent = random_rows(random, 50)
    sent[0] = 0.25
    t.upsert(range(50), sent)
    stored = t.feature(range(50))["values"]
    if dtype == "int8":
        half_a_step = np.ptp(sent, axis=1, keepdims=True) / 255 / 2
        assert (np.abs(stored - sent) <= half_a_step + 1e-6).all()
    else:
        rounded = sent.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
        np.testing.assert_array_equal(stored, rounded.astype(np.float32))
    np.testing.assert_allclose(t.rows(range(50), lengths=[50]), [stored.sum(0)], atol=1e-5)
    assert t.table()["bytes"] == 50 * row_bytes


def test_min_version_waits_and_comes_before_names(plain):
    engine = plain.engine()
    ahead = plain.call("GET", "/v1/node")["version"] + 1
    never = {"min_version": ahead + 10**6, "timeout_ms": 1}
    for route, body in [("lookup", {"features": {}}), ("search", {"table": "t", "vectors": []})]:
        reply = plain.send("POST", f"{engine.path}/{route}", body | never)
        assert (reply.status_code, reply.json()["error"]["code"]) == (503, "behind")
        assert int(reply.headers["retry-after"]) >= 1

    def read():
        while (reply := plain.send("POST", f"{engine.path}/lookup", waiting)).status_code == 503:
            pass
        return reply.json()

    waiting = {"features": {}, "min_version": ahead}
    with ThreadPoolExecutor(1) as pool:
        waited = pool.submit(read)
        plain.call("PUT", engine.path, {"tables": {}})
    assert waited.result()["version"] >= ahead
