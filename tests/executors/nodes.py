"""Nodes for tests, on the first chips of whatever platform JAX opens."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import pytest

from tests.support.programs import SHARED_PROGRAMS
from tpu.executors.xla.tuning import SearchBucket, Tuning
from tpu.node import Node, NodeOptions

# A TPU's kernels, with sizes so small that modest tests need many turns, trips and blocks.
SMALL_TPU_TUNING = Tuning(
    whole_lines=True,
    pinned_results=False,
    gather_buckets=(32,),
    pool_buckets=(16,),
    write_buckets=(256,),
    tape_sizes=(1 << 11,),
    reply_sizes=(1 << 14,),
    search_buckets=(SearchBucket(4, 256, 128),),
    top_k_buckets=(16,),
)

SETUPS = {
    "xla-1": {"chip_count": 1},
    "xla-3-tpu-kernels": {"chip_count": 3, "tuning": SMALL_TPU_TUNING},
    "xla-4": {"chip_count": 4},
}


@contextmanager
def running_node(**options: object) -> Iterator[Node]:
    if options.get("chip_count", 1) > jax.device_count():
        pytest.skip("this machine has too few chips")
    node = Node(NodeOptions(**{"compilation_cache": SHARED_PROGRAMS} | options))
    node.initialize()
    try:
        yield node
    finally:
        node.stop_chip_heartbeats()
        node.close_host()
