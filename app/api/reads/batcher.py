"""Sends whatever lookups are waiting to the device as one batch. There is no timer."""

import asyncio
import logging
import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tpu.engine.catalog import Catalog
from tpu.engine.lookup import Found, Lookup, look_up

# With the budget of keys, this bounds a batch whose rows are very wide.
_MOST_BATCH_BYTES = 64 << 20

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Waiting:
    lookup: Lookup
    keys: int
    nbytes: int
    done: asyncio.Future[Found]
    taken: bool = False


class Batcher:
    def __init__(self, catalog: Catalog, most_keys: int, on_batch: Callable[[int], None]) -> None:
        self.died: str | None = None
        self._catalog, self._most_keys, self._on_batch = catalog, most_keys, on_batch
        self._queue: queue.SimpleQueue[Waiting | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="batcher", daemon=True)
        self._thread.start()

    def submit(self, waiting: Waiting) -> None:
        """Admission bounds the queue. A lookup whose future is already done is skipped."""
        self._queue.put(waiting)

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        try:
            while batch := self._take():
                self._serve([waiting for waiting in batch if not waiting.done.done()])
                del batch
        except BaseException as error:
            log.exception("The batcher has died. Restart the server.")
            self.died = f"The batcher has died: {error!r}"

    def _take(self) -> list[Waiting]:
        """Empty once the batcher is closed."""
        batch: list[Waiting] = []
        keys = nbytes = 0
        while not batch or not self._queue.empty():
            waiting = self._queue.get()
            if waiting is None:
                return []
            waiting.taken = True
            batch.append(waiting)
            keys, nbytes = keys + waiting.keys, nbytes + waiting.nbytes
            if keys >= self._most_keys or nbytes >= _MOST_BATCH_BYTES:
                break
        return batch

    def _serve(self, batch: list[Waiting]) -> None:
        if not batch:
            return
        self._on_batch(len(batch))
        results: Sequence[Found | Exception]
        try:
            results = look_up(self._catalog, [waiting.lookup for waiting in batch])
        except Exception as error:
            results = [error] * len(batch)
        loop = batch[0].done.get_loop()
        if not loop.is_closed():
            loop.call_soon_threadsafe(_deliver, batch, results)


def _deliver(batch: list[Waiting], results: Sequence[Found | Exception]) -> None:
    for waiting, result in zip(batch, results, strict=True):
        if waiting.done.done():
            continue
        if isinstance(result, Exception):
            waiting.done.set_exception(result)
        else:
            waiting.done.set_result(result)
