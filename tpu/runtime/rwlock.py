"""A reader-writer lock that an event loop can try without waiting."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class StillRead(Exception):
    """The writer's patience ran out, and it has taken nothing."""


class ReadWriteLock:
    """For one writing thread. Neither side starves the other, and the lock is not reentrant.

    A waiting writer stops new readers; the readers that waited for it go before its next turn.
    """

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._changed = threading.Condition(self._mutex)
        self._readers = 0
        self._waiting_readers = 0
        self._writer = False
        self._writes = 0
        self._long_write = -1

    def try_read(self, patience: float = 0.0) -> bool:
        """Once a write has outlasted someone's `patience`, nobody else waits for it here."""
        with self._mutex:
            if not self._writer:
                self._readers += 1
                return True
            if not patience or self._long_write == self._writes:
                return False
            if self._wait_for_write(patience):
                return True
            self._waiting_readers -= 1
            self._long_write = self._writes
            return False

    def end_read(self) -> None:
        with self._mutex:
            self._readers -= 1
            if self._writer and not self._readers:
                self._changed.notify_all()

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._mutex:
            if self._writer:
                self._wait_for_write(None)
            else:
                self._readers += 1
        try:
            yield
        finally:
            self.end_read()

    @contextmanager
    def writing(self, patience: float | None = None) -> Iterator[None]:
        with self._mutex:
            self._changed.wait_for(lambda: not self._writer)
            self._writer = True
            is_alone = self._changed.wait_for(lambda: not self._readers, patience)
        try:
            if not is_alone:
                raise StillRead
            yield
        finally:
            with self._mutex:
                self._writer = False
                self._writes += 1
                self._readers += self._waiting_readers
                self._waiting_readers = 0
                self._changed.notify_all()

    def _wait_for_write(self, patience: float | None) -> bool:
        """The writer counts this thread as a reader when it ends."""
        self._waiting_readers += 1
        writes = self._writes
        return self._changed.wait_for(lambda: self._writes != writes, patience)
