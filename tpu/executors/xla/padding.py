"""Cuts rows into the fixed sizes that programs are compiled for."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from tpu.arrays import Stored


def bucket_for(size: int, buckets: Sequence[int]) -> int:
    """The smallest bucket that holds `size`, or else the largest."""
    for bucket in buckets:
        if bucket >= size:
            return bucket
    return buckets[-1]


def cut_into_buckets(count: int, buckets: Collection[int]) -> Iterator[tuple[slice, int]]:
    """Stretches of `count` rows, each with the bucket to pad it to."""
    done = 0
    while done < count:
        bucket = bucket_for(count - done, list(buckets))
        yield slice(done, min(done + bucket, count)), bucket
        done += bucket


def padded(rows: Stored, length: int, fill: int = 0) -> Stored:
    if len(rows) == length:
        return rows
    longer = np.full((length, *rows.shape[1:]), fill, rows.dtype)
    longer[: len(rows)] = rows
    return longer
