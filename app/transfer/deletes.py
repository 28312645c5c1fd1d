"""The keys that an import deletes."""

from contextlib import closing
from dataclasses import replace

from app import formats
from app.store.operations import Task
from app.transfer.sources import Source
from tpu.engine.keys import Keys
from tpu.engine.spec import TableSpec
from tpu.errors import TooLarge

# They go into the journal's row, which neither database lets reach a gigabyte.
MOST_DELETED_BYTES = 256 << 20


class Deletes:
    """Reads one import's files of keys, and holds them to one limit."""

    def __init__(self, options: formats.ReadOptions, task: Task) -> None:
        self._options, self._task = options, task
        self._bytes: dict[str, int] = {}

    def read(self, table: str, source: Source, spec: TableSpec) -> Keys:
        """Each key once."""
        key_type = "int64" if spec.key == "index" else spec.key
        contents = formats.read_keys(source.paths, replace(self._options, key=key_type))
        batches, self._bytes[table] = [], 0
        with closing(contents.pieces):
            for rows in contents.pieces:
                self._task.check()
                batches.append(rows.keys)
                self._bytes[table] += rows.keys.words.nbytes + rows.keys.text_bytes
                if sum(self._bytes.values()) > MOST_DELETED_BYTES:
                    raise TooLarge(
                        "too_many_keys",
                        f"An import may delete {MOST_DELETED_BYTES:,} bytes of keys, at 8 a key "
                        "and its text, and this one has more. Split it, or replace the table.",
                    )
        source.check_whole()
        keys = Keys.join(batches or [Keys.empty(spec.key)])
        return keys[keys.group()[1]]
