"""A dry run: reads each file whole, and says what would not fit."""

from collections.abc import Callable, Iterator

import numpy as np

from app.transfer.incoming import Incoming
from tpu.engine.bounds import NO_SLOTS
from tpu.engine.catalog import Catalog
from tpu.engine.keys import Keys
from tpu.engine.located_write import lengthening
from tpu.engine.spec import TableSpec
from tpu.engine.table import Table
from tpu.errors import NoRoom
from tpu.executors.memory import Growth, require_room
from tpu.node import Node


class Rehearsal:
    """Of one import, whose tables must all fit at once."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._growths: list[Growth] = []

    def run(
        self, incoming: Incoming, deleted: Keys, written_into: Callable[[], Table | None]
    ) -> Iterator[str]:
        """Yields warnings. `written_into` gives None for an import that builds a table aside."""
        catalog, spec, host = self._catalog, incoming.spec, self._catalog.node.host.memory
        new = new_text_bytes = 0
        sizes: list[int] = []
        with catalog.lock.reading():
            table = written_into()
            gone = table.index.find(deleted)[0] if table and not spec.rows else NO_SLOTS
        gone = gone[gone >= 0]

        def count_new(keys: Keys) -> None:
            nonlocal new, new_text_bytes
            with catalog.lock.reading():
                if table := written_into():
                    slots = table.index.find(keys)[0]
                    keys = keys[(slots < 0) | (slots >= table.index.end) | np.isin(slots, gone)]
            new += len(keys)
            new_text_bytes += keys.text_bytes
            sizes.append(new)

        piece_bytes, key_bytes = incoming.count(host, count_new)
        bounded = incoming.distinct
        try:
            with catalog.lock.reading():
                if table := written_into():
                    after = table.index.count - len(gone) + new
                    if spec.when_full == "error":
                        bounded = after
                    # Evicted rows leave their slots to the new ones.
                    held = min(after, spec.max_rows or after)
                    self._growths += Growth(host, piece_bytes), Growth(host, key_bytes, key_bytes)
                    self._growths += table.growths(held, new_text_bytes)
                    if spec.rows:
                        # Its deletes and gaps are written as initial rows.
                        initial = len(deleted) + spec.rows - after
                        self._growths.append(Growth(host, initial * table.row_bytes))
                        self._growths += lengthening(table, spec.rows)
            if not table:
                self._growths += [] if spec.rows else [Growth(host, key_bytes)]
                self._growths += _building(spec, [spec.rows] if spec.rows else sizes, catalog.node)
            require_room(self._growths)
        except NoRoom as refusal:
            yield f"The rows would not fit. {refusal.message}"
        if new and incoming.most_rows is not None and bounded > incoming.most_rows:
            yield f"The rows would not fit: max_rows is {spec.max_rows:,}."


def _building(spec: TableSpec, sizes: list[int], node: Node) -> Iterator[Growth]:
    """What a new table's rows and state take, as they grow to each of `sizes` in turn.

    A device rounds a buffer up, and holds the old one beside it while it copies.
    """
    with Table.blank(spec.model_copy(update={"key": "int64", "rows": None}), node) as blank:
        buffers = [blank.store.buffer, *blank.state.buffers.values()]
        held = [0] * len(buffers)
        for rows in sizes:
            for at, buffer in enumerate(buffers):
                memory, nbytes, is_copied = blank.executor.growth(buffer, rows)
                if nbytes > held[at]:
                    freed = held[at] if is_copied else 0
                    yield Growth(memory, nbytes - held[at] + freed, freed)
                    held[at] = nbytes
