"""Keeps a buffer's rows in a temporary file, since host tables may have taken all the RAM."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from tpu.arrays import Slots, Stored
from tpu.errors import NoRoom
from tpu.executors.interface import BufferType, Executor

_PIECE_BYTES = 8 << 20


@contextmanager
def spilled(
    executor: Executor[BufferType], buffer: BufferType
) -> Iterator[Iterator[tuple[Slots, Stored]]]:
    """Saves every row, or raises `NoRoom`. Then gives them back, a piece at a time."""
    row_format, rows = buffer.format, buffer.capacity
    size = _PIECE_BYTES // row_format.row_bytes

    def pieces() -> Iterator[Slots]:
        for first in range(0, rows, size):
            yield np.arange(first, min(first + size, rows), dtype=np.int32)

    def read_back() -> Iterator[tuple[Slots, Stored]]:
        for slots in pieces():
            stored = np.frombuffer(file.read(len(slots) * row_format.row_bytes), row_format.element)
            yield slots, stored.reshape(len(slots), row_format.width)

    with ExitStack() as opened:
        try:
            file = opened.enter_context(tempfile.TemporaryFile())
            for slots in pieces():
                file.write(executor.gather(buffer, slots).data)
            file.seek(0)
        except OSError as error:
            # Closing tries the failed write again.
            with suppress(OSError):
                opened.close()
            raise NoRoom(
                "memory_limit",
                "A table has no room to grow beside its old copy, and its "
                f"{rows * row_format.row_bytes:,} bytes do not fit in a temporary file ({error}). "
                "Set TMPDIR to a folder with that room, or raise --memory-limit.",
            ) from error
        yield read_back()
