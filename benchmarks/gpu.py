"""The xla executor on one chip, beside PyTorch and a bare JAX gather. It runs on a CPU too.

    python -m benchmarks.gpu [--peer-python PYTHON_WITH_TORCH]

Needs only `tpu/` and its dependencies. PyTorch runs first, in a process of its own.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

DIM = 64
DISTRIBUTIONS = ("uniform", "zipf")
GATHERED_SLOTS = 100_000
# One batch, repeated, would be served from the cache.
DISTINCT_BATCHES = 8
REPEATS = 48


class Batch(NamedTuple):
    slots: NDArray[np.int32]
    lengths: NDArray[np.int32]


def make_batches(rows: int, bags: int, distribution: str) -> list[Batch]:
    random = np.random.default_rng(0)
    slot_of_rank = random.permutation(rows).astype(np.int32)
    batches = []
    for _ in range(DISTINCT_BATCHES):
        lengths = random.integers(1, 40, bags, np.int32)
        if distribution == "zipf":
            ranks = random.zipf(1.1, lengths.sum()) % rows
        else:
            ranks = random.integers(0, rows, lengths.sum())
        batches.append(Batch(slot_of_rank[ranks], lengths))
    return batches


def median_seconds(work: Callable[[Any], object], inputs: Sequence[Any]) -> float:
    seconds = []
    for each in islice(cycle(inputs), len(inputs) + REPEATS):
        start = time.perf_counter()
        work(each)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[len(inputs) :])


def time_torch(rows: int, bags: int) -> dict[str, Any]:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    table = torch.randn(rows, DIM, device=device)
    pinned = torch.empty(bags, DIM, pin_memory=device == "cuda")

    def pool(inputs: Sequence[Any]) -> Any:
        sums = torch.nn.functional.embedding_bag(inputs[0], table, inputs[1], mode="sum")
        if device == "cuda":
            torch.cuda.synchronize()
        return sums

    def round_trip(inputs: Sequence[Any]) -> None:
        sums = pool([each.to(device) for each in inputs])
        if device == "cuda":
            pinned.copy_(sums)

    results: dict[str, Any] = {"about": f"PyTorch {torch.__version__} on {device}"}
    for distribution in DISTRIBUTIONS:
        on_host = [
            [torch.from_numpy(each) for each in (slots, lengths.cumsum(dtype=np.int32) - lengths)]
            for slots, lengths in make_batches(rows, bags, distribution)
        ]
        on_device = [[each.to(device) for each in inputs] for inputs in on_host]
        results[f"{distribution}, on the chip"] = median_seconds(pool, on_device)
        results[f"{distribution}, host to host"] = median_seconds(round_trip, on_host)
    return results


class XlaBench:
    """Imports JAX late, so that the peer's process never does."""

    def __init__(self, rows: int) -> None:
        from tpu.executors.row_format import RowFormat
        from tpu.node import Node, NodeOptions

        self.node = Node(NodeOptions(chip_count=1))
        self.node.initialize()
        self.executor = self.node.device
        self.values = np.random.default_rng(1).standard_normal((rows, DIM), np.float32)
        self.buffer = self.executor.allocate(RowFormat("float32", DIM), rows)
        self.executor.write(self.buffer, np.arange(rows, dtype=np.int32), self.values)

    def pool_host_to_host(self, batches: Sequence[Batch]) -> float:
        from tpu.executors.interface import Pool

        return median_seconds(
            lambda each: self.executor.read([Pool(self.buffer, *each)])(), batches
        )

    def pool_on_the_chip(self, batches: Sequence[Batch]) -> float:
        """The executor's own pooling program, with its tapes already loaded."""
        import jax

        from tpu.executors.interface import Pool
        from tpu.executors.xla.read_batch import ReadBatch

        tuning, (_, arrays, programs) = self.executor.tuning, self.buffer.storage
        table = self.executor.sharded_device.array(arrays[0])
        everywhere = self.node.clique.sharding(sharded=False)
        reply = jax.device_put(np.zeros(tuning.reply_sizes[-1], np.uint32), everywhere)
        cursors = [jax.device_put(np.int32(0), everywhere) for _ in range(len(batches) + REPEATS)]
        loaded = []
        for batch in batches:
            [trip] = ReadBatch([Pool(self.buffer, *batch)], tuning).trips
            loaded.append((trip, jax.device_put(trip.tape(tuning.tape_sizes[-1]), everywhere)))

        def run(inputs: Any) -> None:
            nonlocal reply
            (trip, tape), cursor = inputs, cursors.pop()
            for piece in trip.pieces:
                program = self.node.clique.compiled(programs.pools[piece.bucket])
                cursor, reply = program(tape, cursor, reply, table)
            reply.block_until_ready()

        return median_seconds(run, loaded)

    def gather_beside_bare_jax(self) -> tuple[float, float]:
        import jax

        shape = (DISTINCT_BATCHES, GATHERED_SLOTS)
        inputs = list(np.random.default_rng(2).integers(0, len(self.values), shape, np.int32))
        memory = "pinned_host" if self.executor.tuning.pinned_results else None
        output = jax.sharding.SingleDeviceSharding(self.node.clique.devices[0], memory_kind=memory)
        bare = jax.jit(lambda table, slots: table[slots], out_shardings=output)
        table = jax.device_put(self.values)
        return (
            median_seconds(lambda slots: self.executor.gather(self.buffer, slots), inputs),
            median_seconds(lambda slots: np.asarray(bare(table, slots)), inputs),
        )


def report(work: str, ours: float, peer: str, theirs: float) -> None:
    print(
        f"{work:<42} {ours * 1e3:7.3f} ms; {peer} {theirs * 1e3:7.3f} ms; "
        f"{theirs / ours:.2f} times its rate"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--bags", type=int, help="default: 65,536 on a GPU, 4,096 on a CPU")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peer:
        import torch

        bags = options.bags or (65_536 if torch.cuda.is_available() else 4096)
        print(json.dumps(time_torch(options.rows, bags) | {"bags": bags}))
        return

    # Before JAX starts, since it then takes most of a GPU's memory.
    command = [options.peer_python, "-P", __file__, "--as-peer", *sys.argv[1:]]
    peer = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    bench = XlaBench(options.rows)
    try:
        print(f"{bench.executor.describe()}; {peer['about']}; {options.rows:,} x {DIM} float32")
        for distribution in DISTRIBUTIONS:
            batches = make_batches(options.rows, peer["bags"], distribution)
            for where, measure in (
                ("on the chip", bench.pool_on_the_chip),
                ("host to host", bench.pool_host_to_host),
            ):
                case = f"{distribution}, {where}"
                report(f"pool {peer['bags']:,} bags, {case}", measure(batches), "torch", peer[case])
        ours, bare = bench.gather_beside_bare_jax()
        report(f"gather {GATHERED_SLOTS:,} slots, host to host", ours, "JAX  ", bare)
    finally:
        bench.node.close_host()


if __name__ == "__main__":
    main()
