"""A dry run: reads the whole file, and says what would not fit."""

from collections.abc import Callable, Iterator

from app.transfer.incoming import Incoming
from tpu.engine.catalog import Catalog
from tpu.engine.keys import Keys
from tpu.engine.spec import TableSpec
from tpu.engine.table import Table
from tpu.errors import NoRoom
from tpu.executors.memory import Growth, require_room
from tpu.runtime.node import Node


def rehearse(
    incoming: Incoming, catalog: Catalog, written_into: Callable[[], Table | None]
) -> Iterator[str]:
    """Yields warnings. `written_into` gives None for an import that builds a table aside."""
    spec, host = incoming.spec, catalog.node.host.memory
    new = new_text_bytes = 0
    sizes: list[int] = []

    def count_new(keys: Keys) -> None:
        nonlocal new, new_text_bytes
        with catalog.lock.reading():
            if table := written_into():
                keys = keys[table.index.find(keys)[0] < 0]
        new += len(keys)
        new_text_bytes += keys.text_bytes
        sizes.append(new)

    piece_bytes, key_bytes = incoming.count(host, count_new)
    bounded, growths = incoming.distinct, []
    try:
        with catalog.lock.reading():
            if table := written_into():
                after = table.index.count + new
                if spec.when_full == "error":
                    bounded = after
                # Evicted rows leave their slots to the new ones.
                held = min(after, spec.max_rows or after)
                growths = [Growth(host, piece_bytes), Growth(host, key_bytes, key_bytes)]
                growths += table.growths(held, new_text_bytes)
        if not table:
            growths = [] if spec.rows else [Growth(host, key_bytes)]
            growths += _building(spec, [spec.rows] if spec.rows else sizes, catalog.node)
        require_room(growths)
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
