"""A file's rows, made fit for one table: its storage type, its optimizer, each key once."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from app.formats import Contents
from app.store.encoding.parts import Folder, Progress, StoredTable
from tpu.arrays import Mask
from tpu.engine import bags
from tpu.engine.bounds import now_microseconds, too_many_rows
from tpu.engine.copier import TableCopy
from tpu.engine.key_index import HashIndex
from tpu.engine.keys import Keys
from tpu.engine.rows import Rows
from tpu.engine.spec import TableSpec
from tpu.engine.table import Table
from tpu.errors import Invalid, quoted
from tpu.executors.memory import MemoryBudget


class Counted(NamedTuple):
    piece_bytes: int
    """What `collect` would hold."""
    key_bytes: int
    """Of an index of the file's keys, which `collect` or a growing table would need."""


class Incoming:
    """Use one of `count`, `fill` and `collect`. Each reads the file, and sets `distinct`."""

    def __init__(
        self,
        name: str,
        contents: Contents,
        spec: TableSpec,
        progress: Progress,
        *,
        is_new: bool,
    ) -> None:
        self.spec = spec
        self.distinct = 0
        self.read = 0
        self.most_rows = spec.max_rows
        if is_new and spec.max_rows is not None:
            # The bound is the export's own, and a lowered one leaves a table above it.
            self.most_rows = max(spec.max_rows, contents.rows or 0)
        self._name, self._contents, self._progress = name, contents, progress
        file_optimizer = contents.spec.optimizer if contents.spec else None
        self.resumes = bool(file_optimizer) and type(file_optimizer) is type(spec.optimizer)
        self._now = now_microseconds()
        self._has_overwritten = False

    def count(self, memory: MemoryBudget, see: Callable[[Keys], None]) -> Counted:
        """Shows each key to `see` once."""
        in_file, piece_bytes = np.zeros(self.spec.rows or 0, np.bool_), 0
        with _SeenKeys(self.spec, memory) as seen:
            for rows in self._pieces():
                if self.spec.rows is None:
                    first = rows.keys[seen.add(rows.keys)]
                else:
                    first = rows.keys[~in_file[rows.keys.words]]
                    in_file[first.words] = True
                self.distinct += len(first)
                piece_bytes += rows.nbytes
                see(first)
            return Counted(
                piece_bytes, seen.index.nbytes + seen.index.growth(self.distinct).new_bytes
            )

    def fill(self, table: Table, folder: Folder) -> StoredTable:
        """Fills a blank table with the file's rows, and saves it in `folder`.

        Where the file's rows are exactly the table's, they are saved on the way.
        """
        if self.spec.rows is not None:
            self._fill_index(table)
        else:
            parts = folder.save_behind(self._fill_growing(table))
            if not self._has_overwritten:
                return StoredTable(self.spec.model_dump(), self.distinct, table.state.steps, parts)
            folder.discard_parts(parts)
        return folder.save_table(TableCopy(table))

    def collect(self, memory: MemoryBudget, charges: ExitStack) -> list[Rows]:
        """The rows in host memory, which stays charged until `charges` closes."""
        pieces = []
        for rows in self._pieces():
            memory.charge(rows.nbytes)
            charges.callback(memory.refund, rows.nbytes)
            pieces.append(replace(rows, keys=rows.keys.detached()))
        if len(pieces) == 1:  # A piece repeats no key of its own.
            self.distinct = len(pieces[0])
            return _ranked(pieces)
        kept = []
        with _SeenKeys(self.spec, memory) as seen:
            while pieces:
                rows = pieces.pop()
                last = seen.add(rows.keys)
                kept.append(rows if last.all() else rows[last])
        self.distinct = sum(map(len, kept))
        return _ranked([rows for rows in reversed(kept) if len(rows)])

    def _fill_growing(self, table: Table) -> Iterator[Iterator[Rows]]:
        """Yields what it has loaded, until one piece repeats a key of another."""
        limit = self.most_rows
        for rows in self._pieces():
            if rows.times is None:
                rows = replace(rows, times=np.full(len(rows), self._now, np.int64))
            table.load(rows)
            self._has_overwritten |= table.index.count < self.distinct + len(rows)
            self.distinct = table.index.count
            if limit is not None and self.distinct > limit:
                raise too_many_rows(self._name, self.distinct, limit)
            if not self._has_overwritten:
                yield Rows.regrouped([rows], table.piece_rows)

    def _fill_index(self, table: Table) -> None:
        in_file = np.zeros(table.index.count, np.bool_)
        for rows in self._pieces():
            table.load(rows)
            in_file[rows.keys.words] = True
        self.distinct = int(in_file.sum())
        for slots in table.slots_in_pieces():
            if len(gaps := slots[~in_file[slots]]):
                table.reset(gaps)

    def _pieces(self) -> Iterator[Rows]:
        for rows in self._contents.pieces:
            self.read += len(rows)
            self._progress(len(rows))
            last = rows.keys.group()[1]
            if len(last):
                yield self._converted(rows if len(last) == len(rows) else rows[last])

    def _converted(self, rows: Rows) -> Rows:
        source, target = self._contents.row_format, self.spec.row_format
        values = rows.values
        if source != target:
            values = target.encode(source.decode(values))
            if (at := bags.first_not_finite(target.decode(values))) >= 0:
                (key,) = rows.keys[np.array([at // target.dim])].to_list(self.spec.key)
                message = (
                    f"The row of key {quoted(key)} overflows {target.dtype}. Use a wider dtype."
                )
                raise Invalid("not_finite", message, "dtype")
        state = rows.state if self.resumes else self.spec.initial_state(values)
        if rows.times is None:
            return Rows(rows.keys, values, state)
        # A time in the future would stamp every later write there too.
        return Rows(rows.keys, values, state, np.minimum(rows.times, self._now))


def _ranked(pieces: list[Rows]) -> list[Rows]:
    """An export's write times as their ranks, to which a write adds its own time."""
    times = [rows.times for rows in pieces if rows.times is not None]
    if not times:
        return pieces
    distinct = np.unique(np.concatenate(times))
    pairs = zip(pieces, times, strict=True)
    return [replace(rows, times=distinct.searchsorted(own)) for rows, own in pairs]


class _SeenKeys(ExitStack):
    def __init__(self, spec: TableSpec, memory: MemoryBudget) -> None:
        super().__init__()
        self.index = HashIndex(strings=spec.key == "string", memory=memory)
        self.callback(self.index.free)

    def add(self, keys: Keys) -> Mask:
        """Takes distinct keys, and tells which are new."""
        slots, absent = self.index.find(keys)
        new = slots < 0
        self.index.reserve(self.index.count + absent, keys[new].text_bytes)
        self.index.assign(keys, slots, 1)
        return new
