"""The export route, and exports that come back in."""

import io
import json
import socket

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.api.support import SGD, T_ROWS, random_rows, refused
from tests.support.server import wait_until


def test_an_export_is_the_live_rows_of_the_version_that_it_names(placed):
    t = placed.create(t={"dim": 2, "key": "uint64"})
    t.upsert([5, 6, 7, 2**64 - 1], T_ROWS)
    version = t.delete([6])["version"]
    reply = t.export("parquet")
    assert version <= int(reply.headers["Embed-Version"]) <= t.lookup({})["version"]
    columns = pq.read_table(io.BytesIO(reply.content)).to_pydict()
    rows = dict(zip(columns["key"], columns["embedding"], strict=True))
    assert rows == {5: [1, 2], 7: [5, 6], 2**64 - 1: [7, 8]}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int8"])
def test_an_export_keeps_the_stored_values(placed, random, dtype):
    t = placed.create(t={"dim": 8, "key": "index", "rows": 5, "dtype": dtype})
    t.upsert(range(5), random_rows(random, 5))
    stored = t.rows(range(5))
    matrix = np.load(io.BytesIO(t.export("npy").content))
    assert (matrix.dtype, matrix.tolist()) == (np.float32, stored)
    for format in ("npy", "safetensors", "parquet", "word2vec"):
        t.load(t.export(format).content, format, format, key="index", placement="host")
        assert t.rows(range(5), format) == stored
    assert t.table("safetensors")["spec"]["dtype"] == dtype


@pytest.mark.parametrize("kind", ["sgd", "adagrad", "rowwise_adagrad", "adam", "ftrl"])
@pytest.mark.parametrize("key", ["string", "index"])
def test_training_resumes_bit_for_bit_from_safetensors(placed, random, kind, key):
    spec = {"dim": 8, "key": key, "optimizer": {"type": kind, "learning_rate": 0.1}}
    original = placed.create(t=spec | ({"rows": 12} if key == "index" else {}))
    keys = list(map(str, range(12)))
    for first in range(4):
        original.step(keys[first : first + 5], random_rows(random, 5))
    file = original.export("safetensors").content

    copy = placed.engine()
    copy.load(file, "safetensors", "renamed")
    assert copy.table("renamed") == original.table()
    gradients = random_rows(random, 12)
    original.step(keys, gradients)
    expected = original.rows(keys)
    original.load(file, "safetensors", mode="replace")
    for engine, table in [(copy, "renamed"), (original, "t")]:
        engine.step(keys, gradients, table)
        assert engine.rows(keys, table) == expected


@pytest.mark.parametrize("mode", ["replace", "upsert"])
def test_safetensors_keeps_the_order_of_eviction(placed, mode):
    t = placed.create(t={"dim": 2, "max_rows": 3, "when_full": "evict"})
    for key in (1, 2, 3, 1):
        t.upsert([key], [[1, 1]])
    t.load(t.export("safetensors").content, "safetensors", "copy", mode=mode)
    t.upsert([4], [[1, 1]], "copy")
    assert t.present(range(5), "copy") == [1, 3, 4]


def test_safetensors_fits_a_table_of_another_optimizer_or_dtype(plain):
    engine = plain.create(t={"dim": 2, "optimizer": SGD | {"type": "adam"}}, u={"dim": 2})
    engine.step([1], [[1, 1]])
    engine.upsert([1], [[1, 2]])
    engine.patch("u", optimizer={"type": "adagrad", "learning_rate": 1, "initial_accumulator": 0})
    file = engine.export("safetensors").content
    engine.load(file, "safetensors", "u")
    engine.step([1], [[5, 5]], "u")
    assert engine.load(file, "safetensors", "served", dtype="float16")["warnings"]
    assert (engine.rows([1], "u"), engine.rows([1], "served")) == ([[0, 1]], [[1, 2]])


@pytest.mark.parametrize("format", ["safetensors", "parquet", "word2vec"])
def test_an_empty_table_goes_out_and_comes_back(plain, format):
    engine = plain.create(t={"dim": 2, "key": "string"}, u={"dim": 2, "key": "string"})
    engine.upsert(["a"], [[1, 2]], "u")
    content = engine.export(format).content
    assert engine.load(content, format, "u", mode="replace", expect_rows=0)["rows"] == 0
    assert engine.table("u")["rows"] == 0


def test_an_export_that_cannot_be_made_is_refused_before_its_first_byte(plain):
    t = plain.create(t={"dim": 2, "key": "string"})
    t.upsert(["two\nlines"], [[1, 2]])
    for format in ("word2vec", "npy", "csv", ""):
        with refused(422):
            t.export(format)
    with refused(404, "table_not_found"):
        t.export("parquet", "nowhere")


def test_an_export_ends_when_its_caller_leaves(plain, server):
    t = plain.create(t={"dim": 64, "key": "index", "rows": 400_000})
    route = "/v1/engines/{engine}/tables/{table}/export"
    ended_early = f'embed_requests_total{{route="{route}",status="499"}} 1'
    path = route.format(engine=t.name, table="t")
    with socket.create_connection(("127.0.0.1", server.port)) as caller:
        caller.sendall(f"GET {path}?format=word2vec HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        wait_until(lambda: list(server.data_dir.glob("scratch/*/export")), "the export's file")
    wait_until(lambda: ended_early in server.http.get("/metrics").text, "its end", 30)
    assert not list(server.data_dir.glob("scratch/*/export"))


def steps_of(engine, table):
    content = engine.export("safetensors", table).content
    header = content[8 : 8 + int.from_bytes(content[:8], "little")]
    return int(json.loads(header)["__metadata__"]["steps"])


def test_training_that_an_import_leaves_out_is_a_warning(plain):
    adam = {"dim": 2, "optimizer": SGD | {"type": "adam"}}
    engine = plain.create(t=adam, held=adam, frozen={"dim": 2})
    for table in ("t", "t", "held"):
        engine.step([1], [[1, 1]], table)
    file = engine.export("safetensors").content
    (warning,) = engine.load(file, "safetensors", "held", mode="upsert")["warnings"]
    assert "step count, 2," in warning
    assert steps_of(engine, "held") == 1
    (warning,) = engine.load(file, "safetensors", "frozen")["warnings"]
    assert "optimizer state was left out" in warning
    with refused(422, field="key_column"):
        engine.load(file, "safetensors", "other", key_column="write_times")


def test_an_upsert_into_an_emptied_table_keeps_its_step_count(plain):
    t = plain.create(t={"dim": 2, "optimizer": SGD | {"type": "adam"}})
    t.step([1], [[1, 1]])
    t.delete([1])
    t.load("2,0.5,1\n", "csv", mode="upsert")
    assert steps_of(t, "t") == 1


def test_a_table_above_a_lowered_max_rows_comes_back_as_it_was(plain):
    t = plain.create(t={"dim": 2})
    t.upsert(range(4), T_ROWS)
    t.patch(max_rows=2)
    t.load(t.export("safetensors").content, "safetensors", "copy")
    assert (t.table("copy"), t.rows(range(4), "copy")) == (t.table(), T_ROWS)
