"""`max_rows` and `ttl_seconds`. Eviction and expiry are planned as ordinary deletes."""

import time
from collections.abc import Sequence

import numpy as np

from tpu.arrays import Slots
from tpu.engine.changes import TableWrite, WriteRows
from tpu.engine.key_index import HashIndex
from tpu.engine.keys import Keys
from tpu.engine.rows import Rows
from tpu.engine.state import EngineState
from tpu.engine.table import Table
from tpu.errors import NoRoom

NO_SLOTS = np.empty(0, np.int32)
# Bounds how long one expiry holds lookups up.
_EXPIRED_AT_ONCE = 1 << 16


def now_microseconds() -> int:
    return time.time_ns() // 1000


def restart_ttl(table: Table, now: int) -> None:
    """For a table that was loaded whole. Its rows keep their write times, and so their order."""
    if isinstance(table.index, HashIndex):
        table.store.write_order.loaded_at = now


def bounded_write(
    name: str,
    table: Table,
    deleted: Slots,
    pieces: Sequence[Rows],
    slots: Slots,
    *,
    steps: int,
    now: int,
) -> TableWrite:
    """The write, with whatever must be evicted for it. `slots` are the pieces', -1 where new."""
    if isinstance(table.index, HashIndex):
        # Stamps must rise even when the clock is set back.
        now = max(now, table.index.latest_time + 1)
    limit = table.spec.max_rows
    new = 0 if limit is None else int((slots < 0).sum())
    after = table.index.count - len(deleted) + new
    if limit is not None and new and after > limit:
        if table.spec.when_full == "error":
            raise too_many_rows(name, after, limit)
        if len(slots) > limit:
            raise too_many_rows(name, len(slots), limit)
        spared = np.concatenate([deleted, slots[slots >= 0]])
        oldest = table.store.write_order.oldest(after - limit + len(spared))
        deleted = np.concatenate([deleted, oldest[~np.isin(oldest, spared)][: after - limit]])
    keys = table.index.keys_at(deleted) if len(deleted) else Keys.empty(table.spec.key)
    return TableWrite(keys, pieces, steps, now)


def too_many_rows(name: str, rows: int, limit: int) -> NoRoom:
    return NoRoom(
        "table_full",
        f"Table '{name}' would need {rows:,} rows for this write, and its max_rows is {limit:,}. "
        "Raise max_rows, delete rows or write fewer.",
    )


def plan_expiry(engine: EngineState, now: int) -> WriteRows | None:
    """Deletes some rows that are past their time. Call again until it gives None."""
    for name, table in engine.tables.items():
        if table.spec.ttl_seconds is not None:
            before = now - round(table.spec.ttl_seconds * 1e6)
            due = table.store.write_order.oldest(_EXPIRED_AT_ONCE, before)
            if len(due):
                steps = table.state.steps
                write = bounded_write(name, table, due, [], NO_SLOTS, steps=steps, now=now)
                return WriteRows(engine.name, {name: write})
    return None
