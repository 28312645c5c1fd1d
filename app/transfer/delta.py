"""An import's write into a table as it stands. Its cost follows the file, and not the table."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from tpu.arrays import Int64s
from tpu.engine.bounds import NO_SLOTS, bounded_write
from tpu.engine.changes import TableWrite
from tpu.engine.keys import Keys
from tpu.engine.rows import Rows
from tpu.engine.table import Table
from tpu.executors.memory import MemoryBudget


class Delta:
    """Rows to write and distinct keys to delete first. Only `write` looks at the table's rows."""

    def __init__(self, name: str, pieces: list[Rows], deleted: Keys) -> None:
        self.pieces = pieces
        self._name, self._deleted = name, deleted

    def add_initial_rows(
        self, table: Table, length: int, memory: MemoryBudget, charges: ExitStack
    ) -> None:
        """For an `index` table, which has every row: those that are deleted, or added to reach
        `length`, and that the file does not hold.
        """
        written = np.concatenate([NO_SLOTS, *(rows.keys.words for rows in self.pieces)], dtype="i8")
        first = table.spec.rows or 0
        added, reset = written[written >= first] - first, self._deleted.words
        reset = reset[~np.isin(reset, written)]
        # Before anything of that size is made: one stray key may ask for two billion rows.
        nbytes = (len(reset) + length - first - len(added)) * table.row_bytes
        memory.charge(nbytes)
        charges.callback(memory.refund, nbytes)
        is_gap = np.ones(length - first, np.bool_)
        is_gap[added] = False
        initial = _initial_rows(table, np.concatenate([reset, first + is_gap.nonzero()[0]]))
        # A small delta stays one piece, which can share its file.
        self.pieces[-1:] = Rows.regrouped([*self.pieces[-1:], *initial], table.piece_rows)
        self._deleted = Keys.empty("index")

    def write(self, table: Table, now: int) -> TableWrite:
        found = (table.index.find(rows.keys)[0] for rows in self.pieces)
        slots, gone = np.concatenate([NO_SLOTS, *found]), NO_SLOTS
        if len(self._deleted):
            gone = table.index.find(self._deleted)[0]
            # A key that is deleted and then written is only written.
            gone = gone[(gone >= 0) & ~np.isin(gone, slots)]
        steps = table.state.steps
        return bounded_write(self._name, table, gone, self.pieces, slots, steps=steps, now=now)


def _initial_rows(table: Table, numbers: Int64s) -> Iterator[Rows]:
    for first in range(0, len(numbers), table.piece_rows):
        keys = Keys(numbers[first : first + table.piece_rows])
        yield table.fresh(Rows(keys, table.initial_rows(keys)))
