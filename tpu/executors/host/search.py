"""Searches listed float32 rows where they lie. For few queries, that beats a copy and BLAS."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tpu.arrays import Floats, Int64s, Slots
from tpu.executors.host.buffer import HostBuffer
from tpu.executors.host.kernels import ROWS_AHEAD, begin, prefetch_row, row_address
from tpu.executors.products import dot, inverse_norm
from tpu.executors.top_k import EVERY_ROW, TopK
from tpu.native import BOOL, array_at, kernel, reads, writes

FEW_QUERIES = 16
_BLOCK_BYTES = 4 << 20


def search_in_place(
    buffer: HostBuffer,
    slots: Slots,
    queries: Floats,
    k: int,
    unit_rows: bool,
    helpers: ThreadPoolExecutor,
    threads: int,
) -> tuple[Floats, Slots]:
    size, queries = _BLOCK_BYTES // buffer.format.row_bytes, np.ascontiguousarray(queries)
    firsts = range(0, len(slots), size)

    def work(unclaimed: Iterator[int]) -> TopK:
        best = TopK(len(queries), k)
        for first in unclaimed:
            block = slots[first : first + size]
            scores = np.empty((len(block), len(queries)), np.float32)
            _score(buffer.layout, block, queries, unit_rows, scores)
            best.add_block(scores, first, EVERY_ROW)
        return best

    unclaimed = iter(firsts)
    helping = [helpers.submit(work, unclaimed) for _ in range(min(threads, len(firsts)) - 1)]
    best = work(unclaimed)
    for helper in helping:
        if not helper.cancel():
            best.add_candidates(*helper.result().best_first())
    scores, positions = best.best_first()
    return scores, slots[positions]


@kernel(reads("int64"), reads("int32"), reads("float32", 2), BOOL, writes("float32", 2))
def _score(layout: Int64s, slots: Slots, queries: Floats, unit_rows: bool, out: Floats) -> None:
    geometry = begin(layout, slots)
    for at in range(len(slots)):
        prefetch_row(layout, geometry, slots, at + ROWS_AHEAD)
        row = array_at(row_address(layout, geometry, slots[at]), queries.shape[1], np.float32)
        factor = inverse_norm(row) if unit_rows else 1.0
        for query in range(len(queries)):
            out[at, query] = dot(row, queries[query]) * factor
