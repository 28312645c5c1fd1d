"""The exact copier behind snapshots and exports: one version of a table, while writes go on."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from tpu.arrays import Slots
from tpu.engine.key_index import HashIndex
from tpu.engine.rows import Rows
from tpu.engine.table import Table

_PIECE_KEYS = 1 << 14


class TableCopy:
    """Make it while no change is being applied (`Catalog.paused`), and close it after use.

    Before a write alters a slot that is still to be copied, the writer hands over its old
    contents. Those go out with the next piece, so that few are held: rows come in no order.
    """

    def __init__(self, table: Table, *, keys_only: bool = False) -> None:
        """With `keys_only`, its rows have no values and no state."""
        self.spec = table.spec
        self.rows = table.index.count
        self.steps = table.state.steps
        self.loaded_at = 0 if table.spec.rows else table.store.write_order.loaded_at
        self._table = table.retain()
        self._keys_only = keys_only
        self._pending = table.index.live()
        self._preserved: list[Rows] = []
        table.store.before_write.append(self._preserve)

    def key_text_bytes(self) -> int:
        """Of all string keys. Ask before taking any piece."""
        if self.spec.key != "string":
            return 0
        assert isinstance(self._table.index, HashIndex)
        with self._table.store.scan_gate.reading():
            held = self._table.index.text_bytes_at(self._pending)
            return held + sum(rows.keys.text_bytes for rows in self._preserved)

    def pieces(self) -> Iterator[Rows]:
        size = _PIECE_KEYS if self._keys_only else self._table.piece_rows
        for first in range(0, len(self._pending), size):
            with self._table.store.scan_gate.reading():
                slots = np.flatnonzero(self._pending[first : first + size]) + first
                piece = self._take(slots.astype(np.int32))
                preserved, self._preserved = self._preserved, []
            yield from Rows.regrouped([*preserved, piece], size)

    def close(self) -> None:
        """Safe to call twice."""
        store = self._table.store
        if self._preserve in store.before_write:
            with store.scan_gate.reading():
                store.before_write.remove(self._preserve)
            self._preserved = []
            self._table.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self, slots: Slots) -> Rows:
        self._pending[slots] = False
        if self._keys_only:
            return Rows(self._table.index.keys_at(slots), np.empty((len(slots), 0), np.float32))
        return self._table.read(slots)

    def _preserve(self, slots: Slots) -> None:
        slots = slots[(slots >= 0) & (slots < len(self._pending))]
        slots = slots[self._pending[slots]]
        if len(slots):
            self._preserved.append(self._take(slots))
