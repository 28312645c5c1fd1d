"""A line that is rewritten in place after each commit. It is never synced, so it may lag."""

import os
from contextlib import suppress
from pathlib import Path

from tpu.errors import StartupError

_LINE_BYTES = 160


class Note:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise StartupError(f"{path} cannot be opened: {error.strerror}.") from error

    def write(self, *words: object) -> None:
        """Twice, so that a damaged note is no note."""
        line = f"{' '.join(map(str, words)):{_LINE_BYTES - 1}}\n".encode()
        with suppress(OSError):
            os.pwrite(self._file, 2 * line, 0)

    def read(self) -> list[str]:
        both = os.pread(self._file, 2 * _LINE_BYTES, 0)
        line, again = both[:_LINE_BYTES], both[_LINE_BYTES:]
        return line.decode().split() if line == again and line.endswith(b"\n") else []

    def close(self) -> None:
        os.close(self._file)
