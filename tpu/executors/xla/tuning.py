"""All that differs between platforms. Any tuning gives right answers on any of them."""

from dataclasses import dataclass, replace
from typing import NamedTuple


class SearchBucket(NamedTuple):
    queries: int
    block: int
    """Rows that each chip scores before other commands get their turn."""
    tile: int
    """Rows of a block that are decoded at once. A TPU's compiler takes seconds over many."""


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """Buckets ascend, and count rows of up to 128 words; wider rows get fewer."""

    whole_lines: bool
    """Move whole lines and mask the row, because reshaping a TPU's table would copy it."""
    pinned_results: bool
    """Have the chip write results to pinned host memory."""
    gather_buckets: tuple[int, ...]
    """Rows that a gather takes in one turn of its loop."""
    pool_buckets: tuple[int, ...]
    """Chunks that pooling takes in one turn of its loop."""
    write_buckets: tuple[int, ...]
    """Rows in one scatter, or one optimizer step."""
    tape_sizes: tuple[int, ...]
    """Words in a transfer to the chips."""
    reply_sizes: tuple[int, ...]
    """Words in a transfer from them."""
    search_buckets: tuple[SearchBucket, ...]
    top_k_buckets: tuple[int, ...]
    """For a larger `k`, the host selects from all the block's scores, which on CPU is faster."""
    scan_share: float = 1 / 64
    """A search among fewer of a table's rows fetches those, and scores them on the host."""


def _fourfold(first: int, last: int) -> tuple[int, ...]:
    return (first, *_fourfold(first * 4, last)) if first <= last else ()


# Padding crosses the bus too, so large replies come in steps of at most a quarter.
_BUS_REPLY_SIZES = (
    *_fourfold(1 << 12, 1 << 18),
    1 << 19,
    *(quarters << shift for shift in (18, 19, 20) for quarters in (4, 5, 6, 7)),
    1 << 23,
)

TUNINGS = {
    "cpu": Tuning(
        whole_lines=False,
        pinned_results=False,
        gather_buckets=(256,),
        pool_buckets=(256, 1 << 12),
        write_buckets=(128, 2048),
        tape_sizes=_fourfold(1 << 11, 1 << 19),
        reply_sizes=_fourfold(1 << 13, 1 << 21),
        search_buckets=(SearchBucket(1, 1 << 17, 1 << 13), SearchBucket(64, 1 << 14, 1 << 14)),
        top_k_buckets=(),
        scan_share=1 / 8,
    ),
    "gpu": Tuning(
        whole_lines=False,
        pinned_results=True,
        gather_buckets=_fourfold(1 << 11, 1 << 15),
        pool_buckets=_fourfold(1 << 11, 1 << 15),
        write_buckets=_fourfold(1 << 8, 1 << 14),
        tape_sizes=tuple(1 << shift for shift in (10, 12, 14, 16, 17, 18, 19, 20, 21, 22)),
        reply_sizes=_BUS_REPLY_SIZES,
        search_buckets=(SearchBucket(8, 1 << 20, 1 << 20), SearchBucket(64, 1 << 18, 1 << 18)),
        top_k_buckets=(16, 128),
    ),
    "tpu": Tuning(
        whole_lines=True,
        pinned_results=True,
        gather_buckets=_fourfold(1 << 8, 1 << 12),
        pool_buckets=_fourfold(1 << 7, 1 << 11),
        write_buckets=_fourfold(1 << 8, 1 << 12),
        tape_sizes=_fourfold(1 << 10, 1 << 22),
        reply_sizes=_BUS_REPLY_SIZES,
        search_buckets=(SearchBucket(8, 1 << 18, 1 << 10), SearchBucket(64, 1 << 16, 1 << 10)),
        top_k_buckets=(16, 128),
    ),
}

# Each turn of a gather is a collective, which between CPU hosts is a trip over the network.
TUNINGS_ACROSS_HOSTS = TUNINGS | {"cpu": replace(TUNINGS["cpu"], gather_buckets=(256, 1024))}
