"""Engines, tables and their specs."""

import pytest

from tests.api.support import SGD, T_ROWS, ZEROS, refused

ADAGRAD = {"type": "adagrad", "learning_rate": 1, "initial_accumulator": 0}


def test_an_engine_is_created_described_listed_and_deleted(api):
    engine = api.engine()
    tables = {"t": {"dim": 2, "key": "index", "rows": 4, "placement": api.placement}}
    assert api.send("PUT", engine.path, {"tables": tables}).status_code == 201
    described = engine.describe()
    table = described["tables"]["t"]
    assert (described["name"], table["rows"], table["bytes"]) == (engine.name, 4, 32)
    assert table["placement"] == api.placement
    listed = api.call("GET", "/v1/engines")
    assert described in listed["engines"]
    assert listed["version"] >= described["version"]

    assert api.call("DELETE", engine.path)["version"] > described["version"]
    for request in (engine.describe, engine.update, lambda: engine.rows([0])):
        with refused(404, "engine_not_found"):
            request()
    assert api.send("DELETE", engine.path).status_code == 404


def test_a_new_engine_of_an_old_name_is_empty(placed):
    engine = placed.create(t={"dim": 2})
    engine.upsert([1], [[1, 2]])
    spec = engine.table()["spec"]
    placed.call("DELETE", engine.path)
    placed.call("PUT", engine.path, {"tables": {"t": spec}})
    assert engine.present([1]) == []


def test_the_same_spec_again_changes_nothing_and_another_conflicts(encoded):
    spec = {"dim": 2, "optimizer": SGD, "placement": "host"}
    engine = encoded.create(t=spec)
    engine.upsert([1], [[1, 2]])
    before = engine.describe()
    for same in (spec, before["tables"]["t"]["spec"]):
        assert encoded.send("PUT", engine.path, {"tables": {"t": same}}).status_code == 200
        assert encoded.send("PUT", f"{engine.path}/tables/t", same).status_code == 200
    assert engine.describe() == before
    for tables in ({"t": spec | {"dim": 8}}, {"t": spec, "u": spec}, {}):
        with engine.refuses(409, "engine_exists"):
            encoded.call("PUT", engine.path, {"tables": tables})
    with engine.refuses(409, "table_exists", says="dim"):
        encoded.call("PUT", f"{engine.path}/tables/t", spec | {"dim": 8})


def test_defaults_are_filled_in(plain):
    engine = plain.create(frozen={"dim": 2}, a={"dim": 16, "optimizer": SGD})
    plain.call("PUT", f"{engine.path}/tables/auto", {"dim": 2})
    assert engine.table("auto")["spec"] == {
        "dim": 2,
        "key": "int64",
        "rows": None,
        "dtype": "float32",
        "initializer": ZEROS,
        "optimizer": None,
        "placement": "auto",
        "max_rows": None,
        "when_full": "error",
        "ttl_seconds": None,
        "admit_probability": 1,
    }
    assert engine.table("auto")["placement"] == "device"
    initializer = engine.table("a")["spec"]["initializer"]
    assert (initializer["type"], initializer["stddev"]) == ("truncated_normal", 0.25)
    assert isinstance(initializer["seed"], int)


def test_tables_are_added_and_dropped_beside_the_others(api):
    engine = api.create_t()
    path, spec = f"{engine.path}/tables/u", {"dim": 2, "placement": api.placement}
    assert api.send("PUT", path, spec).status_code == 201
    engine.upsert([9], [[1, 1]], "u")
    assert list(api.call("DELETE", path)["tables"]) == ["t"]
    with engine.refuses(404, "table_not_found"):
        api.call("DELETE", path)
    with engine.refuses(404, "table_not_found", "features.u"):
        engine.rows([9], "u")
    api.call("PUT", path, spec)
    assert engine.present([9], "u") == []
    assert engine.rows(range(4)) == T_ROWS


def test_every_change_raises_the_one_version(plain):
    first, second = plain.create(t={"dim": 2}), plain.create(t={"dim": 2})
    versions = [
        first.upsert([1], [[1, 2]])["version"],
        first.patch(max_rows=5)["version"],
        plain.call("PUT", f"/v1/aliases/{first.name}-live", {"engine": first.name})["version"],
        second.delete([1])["version"],
    ]
    assert versions == sorted(set(versions))
    assert first.describe()["version"] == versions[1]
    assert first.lookup({})["version"] >= versions[-1]


@pytest.mark.parametrize("name", ["_a", ".a", "a b", "é", "a" * 129, "a%0A", "a%00", "a:b"])
def test_bad_names_are_refused(plain, name):
    engine = plain.create()
    for path, body in [
        (f"/v1/engines/{name}", {"tables": {}}),
        (f"{engine.path}/tables/{name}", {"dim": 2}),
        (f"/v1/aliases/{name}", {"engine": engine.name}),
        (f"{engine.path}-2", {"tables": {name: {"dim": 2}}}),
    ]:
        with refused(422, "invalid_name"):
            plain.call("PUT", path, body)


def test_names_are_case_sensitive_and_may_be_long_or_look_like_routes(plain):
    names = ["t", "T", "0", "a.b-c_d", "x" * 128, "keys", "import"]
    engine = plain.create(**{name: {"dim": 1} for name in names})
    for number, name in enumerate(names):
        engine.upsert([0], [[number]], name)
    assert [engine.rows([0], name) for name in names] == [[[n]] for n in range(len(names))]


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"dim": 0}, "dim"),
        ({"dim": 16385}, "dim"),
        ({"dim": "2"}, "dim"),
        ({"dim": True}, "dim"),
        ({"dim": None}, "dim"),
        ({"key": "int32"}, "key"),
        ({"key": "index"}, "rows"),
        ({"key": "index", "rows": 0}, "rows"),
        ({"key": "index", "rows": 2**40}, "rows"),
        ({"key": "index", "rows": 2, "ttl_seconds": 1}, "ttl_seconds"),
        ({"key": "index", "rows": 2, "max_rows": 2}, "max_rows"),
        ({"rows": 2}, "rows"),
        ({"dtype": "float64"}, "dtype"),
        ({"dtype": "int8", "optimizer": SGD}, "optimizer"),
        ({"optimizer": {"type": "lion", "learning_rate": 1}}, "optimizer"),
        ({"optimizer": {"type": "sgd"}}, "optimizer.learning_rate"),
        ({"optimizer": SGD | {"learning_rate": -1}}, "optimizer.learning_rate"),
        ({"optimizer": SGD | {"beta1": 0.9}}, "optimizer.beta1"),
        ({"optimizer": SGD | {"type": "adam", "beta2": 1}}, "optimizer.beta2"),
        ({"optimizer": SGD | {"type": "ftrl", "weight_decay": 0.1}}, "optimizer.weight_decay"),
        ({"initializer": {"type": "uniform", "limit": -1}}, "initializer.limit"),
        ({"initializer": {"type": "uniform", "limit": 1e5}, "dtype": "float16"}, "initializer"),
        ({"placement": "tpu"}, "placement"),
        ({"max_rows": 0}, "max_rows"),
        ({"when_full": "evict"}, "when_full"),
        ({"ttl_seconds": 0}, "ttl_seconds"),
        ({"dimension": 2}, "dimension"),
    ],
)
def test_a_bad_spec_is_refused_with_its_field(encoded, spec, field):
    engine = encoded.engine()
    with refused(422, field=f"tables.bad.{field}"):
        encoded.call("PUT", engine.path, {"tables": {"good": {"dim": 2}, "bad": {"dim": 2} | spec}})
    assert encoded.send("GET", engine.path).status_code == 404


def test_patch_keeps_the_rows_and_the_fields_left_out(api):
    engine = api.create(t={"dim": 2, "optimizer": SGD, "max_rows": 9})
    engine.upsert(range(4), T_ROWS)
    before = engine.table()["spec"]
    after = engine.patch(ttl_seconds=3600, when_full="evict")
    assert after["tables"]["t"]["spec"] == before | {"ttl_seconds": 3600, "when_full": "evict"}
    assert engine.patch() == engine.patch(max_rows=9) == after
    assert engine.patch(ttl_seconds=None, when_full="error")["tables"]["t"]["spec"] == before
    assert engine.rows(range(4)) == T_ROWS


def test_patch_refuses_what_cannot_change(encoded):
    engine = encoded.create(t={"dim": 2, "dtype": "float16"})
    for field, value in [("dim", 8), ("placement", "device"), ("optimizer", SGD), ("max_rows", 0)]:
        with engine.refuses(422, field=field):
            engine.patch(**{field: value})
    with engine.refuses(404, "table_not_found"):
        engine.patch("u", max_rows=1)


def test_optimizer_state_outlives_new_options_but_not_a_new_type(placed):
    t = placed.create(t={"dim": 8, "initializer": ZEROS, "optimizer": ADAGRAD})
    t.step([0], [[3] * 8])
    t.patch(optimizer=ADAGRAD | {"learning_rate": 5})
    t.step([0], [[4] * 8])
    assert t.rows([0]) == [pytest.approx([-1 - 5 * 4 / 5] * 8)]
    t.patch(optimizer=SGD)
    t.patch(optimizer=ADAGRAD)
    t.step([0], [[4] * 8])
    assert t.rows([0]) == [pytest.approx([-6] * 8)]


def test_a_frozen_table_takes_upserts_and_no_gradients(api):
    t = api.create_t(optimizer=SGD)
    t.patch(optimizer=None)
    with t.refuses(422, "no_optimizer", "gradients.t"):
        t.step([0], [[1, 1]])
    t.upsert([0], [[9, 9]])
    t.patch(optimizer=SGD)
    t.step([0], [[1, 1]])
    assert t.rows([0, 1]) == [[8, 8], [3, 4]]
