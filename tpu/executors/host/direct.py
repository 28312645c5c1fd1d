"""The host's side of `Buffer.direct`: reads for kernels that know nothing of this executor."""

import numpy as np

from tpu.executors.host.buffer import (
    DIM,
    DIRECT_WORDS,
    DTYPE,
    HAS_EXTREME_ROWS,
    LAYOUT,
    LAYOUT_WORDS,
    READER,
    HostBuffer,
)
from tpu.executors.host.kernels import DTYPE_CODES, FLOAT32, gather, pool
from tpu.native import array_at, entry_point


def allow(buffer: HostBuffer) -> None:
    dtype = DTYPE_CODES[buffer.format.dtype]
    buffer.direct[[READER, DTYPE, DIM]] = _read.address, dtype, buffer.format.dim


@entry_point
def _read(
    direct_at: int, slots_at: int, keys: int, lengths_at: int, bags: int, weights_at: int, out: int
) -> int:
    direct = array_at(direct_at, DIRECT_WORDS, np.int64)
    if direct[HAS_EXTREME_ROWS]:
        return 0
    dtype, dim = direct[DTYPE], direct[DIM]
    layout = array_at(direct[LAYOUT], direct[LAYOUT_WORDS], np.int64)
    slots = array_at(slots_at, keys, np.int32)
    weights = array_at(weights_at, keys if weights_at else 0, np.float32)
    if lengths_at:
        lengths, sums = array_at(lengths_at, bags, np.int32), array_at(out, (bags, dim), np.float32)
        pool(dtype, layout, slots, lengths, weights, sums, 0.0)
    elif dtype == FLOAT32:
        gather(layout, slots, array_at(out, (keys, 4 * dim), np.uint8))
    else:
        # A bag of one decodes its row. Adding to -0 alters nothing, not even a zero's sign.
        rows = array_at(out, (keys, dim), np.float32)
        pool(dtype, layout, slots, np.ones(keys, np.int32), weights, rows, -0.0)
        for at in range(keys):
            if slots[at] < 0:
                rows[at] = 0
    return 1
