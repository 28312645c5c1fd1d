"""Many tables in one import, against dictionaries of rows."""

import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy

from tests.api.files import npy, parquet
from tests.api.support import SGD, T_ROWS, ZEROS, meanwhile, random_rows, refused

UPSERT = {"format": "parquet", "mode": "upsert"}


def keyed(rows):
    return parquet(key=list(rows), v=list(rows.values()))


def csv(source, **options):
    return {"source": source, "format": "csv"} | options


def test_replacements_upserts_new_tables_and_deletes_are_one_version(api):
    engine = api.create(
        users={"dim": 2, "key": "string"}, items={"dim": 2}, ads={"dim": 2}, stock={"dim": 1}
    )
    engine.upsert(["ana", "bo"], T_ROWS[:2], "users")
    engine.upsert([1, 2, 3], T_ROWS[:3], "items")
    engine.upsert([1, 2], T_ROWS[:2], "ads")
    before = engine.upsert([1, 2], [[1], [1]], "stock")["version"]
    tables = {
        "users": {"source": "u", "delete_source": "gone users"} | UPSERT,
        "items": {"source": "i", "delete_source": "gone"} | UPSERT,
        "ads": csv("a", mode="replace"),
        "stock": {"delete_source": "gone"},
        "new": {"source": "n", "format": "npy", "placement": api.placement},
    }
    files = {
        "u": keyed({"cy": [9.0, 9.0]}),
        "gone users": parquet(name=["ana", "nobody"]),
        "i": keyed({2: [0.5, 0.5], 4: [4.0, 4.0]}),
        "gone": parquet(id=[1, 2, 1, 99]),
        "a": "7,1,1\n7,2,2\n",
        "n": npy(T_ROWS),
    }
    reply = engine.publish(tables, files, label="monday")
    assert (reply["engine"], reply["version"], reply["label"]) == (
        engine.name,
        before + 1,
        "monday",
    )
    counts = {name: (one["rows"], one["deleted"]) for name, one in reply["tables"].items()}
    assert counts == {
        "users": (1, 1),
        "items": (2, 2),
        "ads": (1, 0),
        "stock": (0, 2),
        "new": (4, 0),
    }
    assert [name for name, one in reply["tables"].items() if one["warnings"]] == ["ads"]
    assert engine.present(["ana", "bo", "cy"], "users") == ["bo", "cy"]
    assert engine.rows([1, 2, 3, 4], "items") == [[0, 0], [0.5, 0.5], [5, 6], [4, 4]]
    assert engine.rows([1, 7], "ads") == [[0, 0], [2, 2]]
    assert engine.rows(range(4), "new") == T_ROWS
    described = engine.describe()
    assert (described["version"], described["label"]) == (before + 1, "monday")
    assert [table["rows"] for table in described["tables"].values()] == [2, 3, 1, 0, 4]


def test_a_run_of_random_deltas_matches_a_dictionary(placed, random):
    engine, model = placed.create(a={"dim": 8}, b={"dim": 8}), {"a": {}, "b": {}}
    for _ in range(6):
        tables, files = {}, {}
        for name, rows in model.items():
            gone, keys = random.integers(0, 60, (2, 20)).tolist()
            written = dict(zip(keys, random_rows(random, 20).tolist(), strict=True))
            tables[name] = {"source": name, "delete_source": f"-{name}"} | UPSERT
            files |= {name: keyed(written), f"-{name}": parquet(key=gone)}
            model[name] = {key: row for key, row in rows.items() if key not in gone} | written
        engine.publish(tables, files)
        for name, rows in model.items():
            assert engine.present(range(60), name) == sorted(rows)
            assert engine.rows(rows, name) == list(rows.values())


def test_an_index_table_is_reset_and_lengthened_as_if_it_had_been_made_so(placed):
    spec = {"dim": 2, "key": "index", "optimizer": {"type": "adagrad", "learning_rate": 1.0}}
    engine = placed.create(t=spec | {"rows": 4})
    twin = placed.create(t=spec | {"rows": 3000})
    for one in (engine, twin):
        one.step([0, 1, 2], np.ones((3, 2)))
    files = {"t": "1,5,5\n2999,7,7\n", "gone": parquet(row=[0, 1])}
    reply = engine.publish({"t": csv("t", mode="upsert", delete_source="gone")}, files)
    assert reply["tables"]["t"] == {"rows": 2, "deleted": 2, "warnings": []}
    twin.delete([0, 1])
    twin.upsert([1, 2999], [[5, 5], [7, 7]])
    for one in (engine, twin):
        one.step([0, 2, 1500, 2999], np.ones((4, 2)))
    assert engine.table() == twin.table()
    assert engine.export("safetensors").content == twin.export("safetensors").content
    assert engine.search(vectors=[[1, 1]], k=1)["keys"] == [[2999]]


def test_filters_follow_an_import(placed):
    engine = placed.create_t()
    engine.publish({"stock": csv("s", key="int64")}, {"s": "1,1\n5,1\n6,1\n"})

    def found(table, within):
        dim = engine.table(table)["spec"]["dim"]
        return set(engine.search(table, vectors=[[1] * dim], within=[within])["keys"][0])

    assert found("t", "stock") == found("stock", "t") == {1}
    engine.publish({"t": csv("t", mode="upsert")}, {"t": "5,1,1\n"})
    assert found("t", "stock") == found("stock", "t") == {1, 5}
    engine.publish({"stock": {"delete_source": "d"}}, {"d": parquet(key=[1])})
    assert found("t", "stock") == found("stock", "t") == {5}


def test_deletes_make_room_under_max_rows(plain):
    engine = plain.create(t={"dim": 2, "max_rows": 2})
    engine.upsert([1, 2], T_ROWS[:2])
    tables = {"t": csv("t", mode="upsert", delete_source="gone")}
    too_few = {"t": "1,0,0\n3,3,3\n", "gone": parquet(key=[1])}
    assert "max_rows" in engine.publish(tables, too_few, dry_run=True)["tables"]["t"]["warnings"][0]
    with engine.refuses(507, "table_full", "tables.t"):
        engine.publish(tables, too_few)
    for dry_run in (True, False):
        reply = engine.publish(tables, too_few | {"t": "3,3,3\n"}, dry_run=dry_run)
        assert reply["tables"]["t"] == {"rows": 1, "deleted": 1, "warnings": []}
    assert engine.present([1, 2, 3]) == [2, 3]


def test_one_checkpoint_fills_many_tables_of_a_new_engine(plain, random):
    weights = {f"emb{n}.weight": random_rows(random, 3 + n, 2 + n) for n in range(3)}
    tables = {
        name[:4]: {"source": "c", "format": "safetensors", "tensor": name} for name in weights
    }
    engine = plain.engine()
    assert engine.publish(tables, {"c": safetensors.numpy.save(weights)})["label"] is None
    for name, rows in weights.items():
        assert engine.rows(range(len(rows)), name[:4]) == rows.tolist()


def test_labels_keep_deltas_in_order(encoded):
    engine = encoded.engine()

    def send(value, **labels):
        return engine.publish({"t": csv("t", mode="upsert")}, {"t": f"1,{value},0\n"}, **labels)

    with refused(409, "label_mismatch", "if_label", "no label"):
        send(0, label="1", if_label="0")
    assert send(1, label="1", if_label=None)["label"] == "1"
    for skipped in ({"label": "3", "if_label": "2"}, {"label": "2", "if_label": None}):
        with engine.refuses(409, "label_mismatch", "if_label", "the label '1'"):
            send(3, **skipped)
    send(2, label="2", if_label="1")
    with engine.refuses(409, "label_mismatch", says="applied already"):
        send(2, label="2", if_label="1")
    for same in ({"label": "2"}, {"label": None}, {}):
        with engine.refuses(422, "invalid_field", "label"):
            send(3, if_label="2", **same)
    assert engine.rows([1]) == [[2, 0]]
    odd = "3\n'; ../é\0"
    reply = encoded.call("POST", f"{engine.path}/import", {"tables": {}, "label": odd})
    assert (reply["label"], reply["tables"], engine.describe()["label"]) == (odd, {}, odd)


def test_a_label_stays_until_another_is_sent(plain):
    engine = plain.create(t={"dim": 2})
    assert engine.describe()["label"] is None
    engine.publish({}, {}, label="kept")
    assert engine.publish({"t": csv("t")}, {"t": "1,1,1\n"})["label"] == "kept"
    engine.load("2,2,2\n", "csv", mode="replace")
    engine.upsert([3], [[3, 3]])
    assert engine.patch(max_rows=9)["label"] == "kept"
    assert plain.call("PUT", f"{engine.path}/tables/u", {"dim": 1})["label"] == "kept"
    assert plain.call("DELETE", f"{engine.path}/tables/u")["label"] == "kept"
    plain.call("DELETE", engine.path)
    assert plain.call("PUT", engine.path, {"tables": {}})["label"] is None


@pytest.mark.parametrize(
    ("entry", "content", "status", "code", "field"),
    [
        (csv("b", mode="upsert"), "1,2,inf\n", 422, "not_finite", "tables.b"),
        (csv("b", mode="upsert"), "1,2,3,4\n", 422, None, None),
        (csv("b"), "1,2,3\n", 409, "table_not_empty", "tables.b.mode"),
        (csv("b", mode="upsert", expect_rows=2), "1,2,3\n", 422, None, "tables.b.expect_rows"),
        (csv("b", format="xml"), "", 422, "unsupported_format", "tables.b.format"),
        (csv("b", mode="merge"), "", 422, "invalid_field", "tables.b.mode"),
        (csv("b", dry_run="no"), "", 422, "invalid_field", "tables.b.dry_run"),
        (csv("b", delete="x"), "", 422, "unknown_field", "tables.b.delete"),
        (csv("absent", mode="upsert"), None, 422, "invalid_source", "tables.b.source"),
        ({"source": "b"}, "", 422, "invalid_field", "tables.b.format"),
        ({}, "", 422, "invalid_field", "tables.b.source"),
        ({"delete_source": "b", "mode": "replace"}, "", 422, "invalid_field", "tables.b.source"),
    ],
)
def test_a_fault_in_the_last_table_changes_nothing(plain, entry, content, status, code, field):
    engine = plain.create(a={"dim": 2}, b={"dim": 2, "key": "index", "rows": 4})
    engine.upsert([1], [[1, 1]], "a")
    tables = {"a": csv("a", mode="upsert"), "new": csv("a"), "b": entry}
    files = {"a": "1,5,5\n2,5,5\n"} | ({} if content is None else {"b": content})
    with engine.refuses(status, code, field):
        engine.publish(tables, files, label="bad")
    assert engine.rows([1], "a") == [[1, 1]]


def test_a_table_may_have_no_rows_in_a_delta(plain):
    engine = plain.create_t()
    empty = parquet(key=pa.array([], pa.int64()), v=pa.array([], pa.list_(pa.float32())))
    reply = engine.publish({"t": {"source": "t"} | UPSERT}, {"t": empty})
    assert reply["tables"]["t"] == {
        "rows": 0,
        "deleted": 0,
        "warnings": ["The file holds no rows."],
    }
    with engine.refuses(422, "invalid_file"):
        engine.publish({"t": {"source": "t"} | UPSERT}, {"t": b""})
    assert engine.rows(range(4)) == T_ROWS


def test_a_dry_run_of_one_table_is_one_of_all(plain):
    engine = plain.create_t()
    before = engine.describe()
    tables = {"t": {"delete_source": "d"}, "new": csv("n", dry_run=True)}
    reply = engine.publish(tables, {"d": parquet(key=[1]), "n": "1,1,1\n"}, label="no")
    assert (reply["label"], reply["tables"]["new"]["rows"]) == (None, 1)
    assert reply["tables"]["t"]["deleted"] == 1
    assert "dry_run" in reply["tables"]["t"]["warnings"][0]
    assert (engine.describe(), engine.rows(range(4))) == (before, T_ROWS)


def test_lookups_see_whole_imports_and_training_fails_none(placed):
    trained = {"dim": 1, "optimizer": SGD, "initializer": ZEROS}
    engine = placed.create(a=trained, b={"dim": 1}, c=trained | {"key": "index", "rows": 2})
    steps = []

    def read():
        found = engine.lookup({name: {"keys": [0]} for name in "abc"})["features"].values()
        assert len({one["values"].item() for one in found}) == 1

    def train():
        gradients = {name: {"keys": [1], "values": [[-1]]} for name in "ac"}
        steps.append(engine.update(gradients=gradients))

    with meanwhile(read, threads=1), meanwhile(train, threads=1):
        for hour in range(1, 9):
            modes = {"a": "upsert", "b": "replace", "c": "upsert"}
            tables = {name: csv("rows", mode=mode) for name, mode in modes.items()}
            engine.publish(tables, {"rows": f"0,{hour}\n{hour + 1},0\n"})
    assert engine.rows([0, 1], "a") == engine.rows([0, 1], "c") == [[8], [len(steps)]]
