"""Decides where each read runs, so that the event loop never waits.

A lookup's life: the event loop tries the catalog's lock and checks the request. A small one on
host tables it serves there and then. One that names a device table goes to the batcher. Anything
large, or anything that met a writer at the lock, goes to a thread. Searches have threads of their
own, so that no lookup queues behind one.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from app.api.exchange import Exchange
from app.api.flow.admission import Admission
from app.api.reads.batcher import Batcher, Waiting
from app.metrics import Metrics
from app.settings import Settings
from tpu.engine.catalog import Catalog
from tpu.engine.lookup import Bind, Found, Lookup, look_up, look_up_now
from tpu.engine.table import Table
from tpu.errors import Unavailable

Result = TypeVar("Result")

_MIN_VERSION_SECONDS = 1.0
# About a millisecond's work on the event loop.
INLINE_BYTES = 4 << 20
_KEY_WORK_BYTES = 64
# Writing a number as text costs this many times more than copying it, and 3 times the bytes.
TEXT_WORK, TEXT_SIZE = 16, 3


class Cost(NamedTuple):
    keys: int
    work: int
    """In bytes moved."""
    reply_bytes: int
    on_device: bool


class Begun(NamedTuple):
    lookup: Lookup
    cost: Cost
    found: Found | None


class Reads:
    def __init__(
        self,
        catalog: Catalog,
        settings: Settings,
        admission: Admission,
        metrics: Metrics,
        hurry: Callable[[], None],
    ) -> None:
        """`hurry` asks the store to look for newer versions now."""
        self.batcher = Batcher(catalog, settings.max_batch_keys, metrics.batch_lookups.observe)
        self.lookup_threads = ThreadPoolExecutor(4, "lookup")
        self.search_threads = ThreadPoolExecutor(2, "search")
        self._catalog, self._metrics, self._hurry = catalog, metrics, hurry
        self._admission = admission
        self._awaiting_versions: dict[asyncio.Future[None], int] = {}
        catalog.on_apply = self._on_apply

    async def reach(self, version: int, exchange: Exchange, deadline: float | None) -> None:
        """Waits a little for this server to apply `version`."""
        self._catalog.check_open()
        if self._catalog.has_reached(version):
            return
        exchange.admit()
        reached = asyncio.get_running_loop().create_future()
        self._awaiting_versions[reached] = version
        self._hurry()
        seconds = _MIN_VERSION_SECONDS if deadline is None else deadline - time.perf_counter()
        try:
            if not self._catalog.has_reached(version):
                await asyncio.wait([reached], timeout=max(0, min(seconds, _MIN_VERSION_SECONDS)))
        finally:
            del self._awaiting_versions[reached]
        if not self._catalog.has_reached(version):
            short = (
                f"This server is at version {self._catalog.version}, short of min_version. Retry."
            )
            raise Unavailable("behind", self._catalog.disowned or short, "min_version")

    def begin(self, name: str, bind: Bind, *, as_text: bool) -> Begun | None:
        """All that can be done without waiting. None if a writer has the lock."""
        catalog, found = self._catalog, None
        if not catalog.lock.try_read():
            return None
        try:
            lookup = Lookup(name, bind, catalog.resolve(name))
            cost = _measure(lookup, as_text)
            if cost.work <= INLINE_BYTES and not cost.on_device:
                if self._admission.nbytes:
                    self._admission.check_at_once(cost.reply_bytes)
                found = Found(lookup.engine.name, catalog.version, look_up_now(lookup.features))
        finally:
            catalog.lock.end_read()
        return Begun(lookup, cost, found)

    async def look_up(
        self,
        exchange: Exchange,
        name: str,
        bind: Bind,
        encode: Callable[[Found], Result],
        *,
        small_body: bool,
        as_text: bool,
        deadline: float | None = None,
    ) -> Result:
        if exchange.crowding and small_body:
            raise exchange.crowding.error()
        begun = self.begin(name, bind, as_text=as_text) if small_body else None
        if begun is None:
            exchange.admit()
            lookup = await self.run(lambda: self._bind(name, bind), deadline)
            begun = Begun(lookup, _measure(lookup, as_text), None)
        lookup, (keys, work, size, on_device), found = begun
        if found is None:
            exchange.admit(size)
            if on_device:
                found = await self._batched(lookup, keys, size, deadline)
            else:
                found = await self.run(lambda: self._look_up_alone(lookup), deadline)
        self._metrics.count_keys(keys, found.missing_keys)
        return encode(found) if work <= INLINE_BYTES else await self.run(lambda: encode(found))

    async def run(
        self,
        work: Callable[[], Result],
        deadline: float | None = None,
        threads: ThreadPoolExecutor | None = None,
    ) -> Result:
        """Work that is still queued at the deadline is dropped. Work that has begun finishes."""
        queued = (threads or self.lookup_threads).submit(work)
        done = asyncio.wrap_future(queued)
        if deadline is not None:
            await asyncio.wait([done], timeout=max(0, deadline - time.perf_counter()))
            if queued.cancel():
                raise _timed_out()
        return await done

    def close(self) -> None:
        self.batcher.close()
        self.lookup_threads.shutdown(cancel_futures=True)
        self.search_threads.shutdown(cancel_futures=True)

    def _bind(self, name: str, bind: Bind) -> Lookup:
        with self._catalog.lock.reading():
            engine = self._catalog.resolve(name)
        return Lookup(name, bind, engine)

    def _look_up_alone(self, lookup: Lookup) -> Found:
        (found,) = look_up(self._catalog, [lookup])
        if isinstance(found, Exception):
            raise found
        return found

    async def _batched(self, lookup: Lookup, keys: int, size: int, deadline: float | None) -> Found:
        waiting = Waiting(lookup, keys, size, asyncio.get_running_loop().create_future())
        self.batcher.submit(waiting)
        if deadline is not None:
            await asyncio.wait([waiting.done], timeout=max(0, deadline - time.perf_counter()))
            if not waiting.taken:
                waiting.done.cancel()
                raise _timed_out()
        return await waiting.done

    def _on_apply(self) -> None:
        # On the writer's thread. Listing the items could start a collection and lose the GIL.
        for reached, version in self._awaiting_versions.copy().items():
            if version <= self._catalog.version:
                reached.get_loop().call_soon_threadsafe(reached.cancel)


def key_work(table: Table) -> int:
    return table.format.row_bytes + _KEY_WORK_BYTES


def _measure(lookup: Lookup, as_text: bool) -> Cost:
    keys = read = output = 0
    on_device = False
    for feature in lookup.features:
        table, count = feature.table, len(feature.keys.words)
        keys += count
        read += count * key_work(table)
        output += 4 * feature.output_rows * table.format.dim
        on_device |= table.executor.placement == "device"
    if as_text:
        return Cost(keys, read + TEXT_WORK * output, TEXT_SIZE * output, on_device)
    return Cost(keys, read + output, output, on_device)


def _timed_out() -> Unavailable:
    return Unavailable("timed_out", "The request waited past its timeout_ms. Retry.", "timeout_ms")
