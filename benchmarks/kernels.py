"""The engine without HTTP: pooling, steps and search, beside PyTorch, faiss and FBGEMM.

Every contender has its own process and all the cores.
"""

import atexit
import os
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.harness.apart import apart
from benchmarks.harness.data import in_rotation, random_keys, random_rows
from benchmarks.harness.report import in_turns, row
from tpu.engine.bounds import now_microseconds
from tpu.engine.catalog import Catalog
from tpu.engine.changes import EditTables, WriteRows
from tpu.engine.features import Feature
from tpu.engine.keys import Keys
from tpu.engine.lookup import Lookup, look_up
from tpu.engine.plan_rows import TablePlan, TableUpdate
from tpu.engine.rows import Rows
from tpu.engine.search import Search, search
from tpu.engine.spec import TableSpec
from tpu.executors.interface import Pool
from tpu.node import Node, NodeOptions

FBGEMM_PYTHON = str(Path(__file__).parents[1] / ".venv-fbgemm/bin/python")
ADAGRAD = {"type": "adagrad", "learning_rate": 0.1}


class Engine:
    """Plans and applies as the writer does, with no journal."""

    def __init__(self):
        node = Node(NodeOptions(platform="cpu"))
        node.initialize()
        # A heartbeat that is inside XLA when Python exits aborts the process.
        atexit.register(node.close_host)
        self.catalog = Catalog(node)

    def apply(self, change):
        self.catalog.apply(self.catalog.prepare(change), self.catalog.version + 1)

    def table(self, name, keys, dim=64, **spec):
        self.apply(EditTables("e", {name: TableSpec(dim=dim, **spec).with_defaults(name)}))
        table, values = self.catalog.resolve("e").tables[name], random_rows(50_000, dim)
        table.reserve(len(keys))
        for first in range(0, len(keys), len(values)):
            some = keys[first : first + len(values)]
            self.upsert(name, table, some, values[: len(some)])
            values = np.roll(values, 1, axis=1) * np.float32(0.999)
        return table

    def update(self, name, update):
        self.apply(WriteRows("e", {name: TablePlan(name, update).write(now_microseconds(), {})}))

    def upsert(self, name, table, keys, values):
        self.update(name, TableUpdate(table, upsert=Rows(Keys(keys), table.format.encode(values))))

    def step(self, name, table, keys, gradient):
        gradients = [(Feature(name, table, Keys(keys)), gradient)]
        self.update(name, TableUpdate(table, gradients=gradients))

    def look_up(self, table, keys):
        lookup = Lookup("e", lambda _: [Feature("f", table, Keys(keys))], self.catalog.resolve("e"))
        look_up(self.catalog, [lookup])

    def search(self, table, queries):
        search(self.catalog, "e", lambda _: Search(table, queries, 10, "dot"))


def trained_table(placement, rows):
    engine, keys, queries = Engine(), random_keys(rows), random_rows(64, seed=1)
    table = engine.table("t", keys, placement=placement, optimizer=ADAGRAD)
    stepped = [(keys[slots], gradient) for slots, gradient in peers.stepped_rows(rows)]
    return {
        "pool": in_rotation(
            lambda *bags: table.executor.read([Pool(table.store.buffer, *bags)])(),
            peers.pooled_bags(),
        ),
        "step": in_rotation(lambda *batch: engine.step("t", table, *batch), stepped),
        "lookup": in_rotation(lambda keys, _: engine.look_up(table, keys), stepped),
    } | {f"search {n}": lambda _, n=n: engine.search(table, queries[:n]) for n in (1, 64)}


def device_table(dtype, rows):
    engine, keys = Engine(), random_keys(rows)
    table = engine.table("t", keys, placement="device", dtype=dtype)
    written = [(keys[slots], values) for slots, values in peers.stepped_rows(rows)]
    return {"upsert": in_rotation(lambda *batch: engine.upsert("t", table, *batch), written)}


def many_tables():
    engine, keys, cases = Engine(), random_keys(peers.TABLE_ROWS), {}
    for dtype in ("float32", "int8"):
        buffers = [
            engine.table(f"{dtype}-{number}", keys, placement="host", dtype=dtype).store.buffer
            for number in range(peers.TABLES)
        ]
        batches = [
            [[Pool(buffer, *bags) for buffer, bags in zip(buffers, tables, strict=True)]]
            for tables in peers.bags_of_many_tables()
        ]
        cases[dtype] = in_rotation(engine.catalog.node.host.read, batches)
    return cases


def compare(work, ours, peer, case, target, beside):
    seconds = in_turns(ours(case), peer(case), rounds=5)
    row(work, *(1 / each for each in seconds), "/s", target, beside=beside)


def beside_pytorch_and_faiss():
    with apart(peers.pytorch) as torch, apart(peers.faiss) as faiss:
        for placement, pooling in (("host", ">= 1x"), ("device", ">= 0.4x")):
            with apart(trained_table, placement, peers.ROWS) as ours:
                compare(f"Pooling 4,096 bags, {placement}", ours, torch, "pool", pooling, "PyTorch")
                compare(
                    f"Adagrad, 4,096 rows, {placement}", ours, torch, "step", ">= 2x", "PyTorch"
                )
                for count in (1, 64):
                    work = f"Top 10 of 1M for {count} queries, {placement}"
                    compare(work, ours, faiss, f"search {count}", ">= 0.9x", "faiss")


def ten_times_larger():
    with (
        apart(trained_table, "host", peers.ROWS) as small,
        apart(trained_table, "host", 10 * peers.ROWS) as large,
    ):
        for case in ("lookup", "step"):
            compare(f"A {case} of 4,096 keys in 10M rows", large, small, case, ">= 0.5x", "in 1M")
    for dtype in ("float32", "bfloat16", "float16", "int8"):
        with (
            apart(device_table, dtype, 300_000) as small,
            apart(device_table, dtype, 3_000_000) as large,
        ):
            work = f"A device upsert in 3M rows, {dtype}"
            compare(work, large, small, "upsert", ">= 0.5x", "in 0.3M")


def beside_fbgemm():
    with apart(many_tables) as ours, apart(peers.fbgemm, python=FBGEMM_PYTHON) as fbgemm:
        for dtype in ("float32", "int8"):
            compare(f"Pooling over 16 tables, {dtype}", ours, fbgemm, dtype, ">= 1x", "FBGEMM")


def row_bytes():
    engine, keys = Engine(), random_keys(100_000)
    for placement in ("host", "device"):
        sizes = {
            dtype: engine.table(
                f"{placement}-{dtype}", keys, placement=placement, dtype=dtype
            ).store.buffer
            for dtype in ("float32", "bfloat16", "int8")
        }
        sizes = {dtype: buffer.nbytes / buffer.capacity for dtype, buffer in sizes.items()}
        for dtype, target in (("bfloat16", "<= 0.5x"), ("int8", "<= 0.3x")):
            work = f"Bytes of a {dtype} row, {placement}"
            row(work, sizes[dtype], sizes["float32"], "B", target, beside="float32")


def main():
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    beside_pytorch_and_faiss()
    beside_fbgemm()
    ten_times_larger()
    row_bytes()


if __name__ == "__main__":
    main()
