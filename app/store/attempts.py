"""Long work under an idempotency key: one attempt at a time, and none after a success."""

import threading
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from app.store.database.interface import Database
from app.store.errors import Away
from app.store.journal.replies import Idempotency, Reply
from app.store.operations import Task
from tpu.errors import EmbeddingError, Invalid


class Attempts:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._attempts = WeakValueDictionary[str, threading.Lock]()
        self._attempts_mutex = threading.Lock()

    def once(
        self, idempotency: Idempotency | None, work: Callable[[Task], Reply], task: Task
    ) -> Reply:
        """Spares a repeat its work. The check in the work's own commit is the one that counts."""
        if idempotency is None:
            return work(task)
        with self._attempts_mutex:
            attempt = self._attempts.setdefault(idempotency.id, threading.Lock())
        with attempt:
            if remembered := self._recall(idempotency):
                return remembered
            try:
                return work(task)
            except EmbeddingError:
                # The name or the memory may have gone to the same request, on another replica.
                with suppress(Away):
                    if remembered := self._recall(idempotency):
                        return remembered
                raise

    def knows_key(self, idempotency: Idempotency) -> bool:
        """Whether a write has succeeded under this key, whatever its request was."""
        try:
            return self._recall(idempotency) is not None
        except Invalid:
            return True

    def _recall(self, idempotency: Idempotency) -> Reply | None:
        with self._database.reading() as sql:
            remembered = idempotency.recall(sql)
        if remembered and self._database.shared:
            with self._database.locked() as sql:
                self._database.confirm(sql)
                return idempotency.recall(sql)
        return remembered
