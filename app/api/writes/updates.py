"""An update's way to the writer, which must not spend long on decoding it.

A small one is bound to its engine by the writer. A large one is bound beforehand, on another
thread, to the engine as it then is. Only the writer knows the latest tables and the replies that
are remembered, so that result, or its error, counts once the writer has found the same tables.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import Raw

from app.api.bodies.decoding import decode_request, learning_rates
from app.api.bodies.encodings import Encoding
from app.api.bodies.requests import UpdateRequest
from app.api.call import Call
from app.api.writes.binding import Plans, bind_update, engine_to_update, written_rows
from app.settings import MiB
from app.store.journal.replies import Reply
from app.store.writing.plan import Plan
from tpu.engine.state import EngineState
from tpu.errors import EmbeddingError, Overloaded, forget_frames

# A few milliseconds of decoding. A bin is only copied, which is this many times faster.
_WRITER_BYTES, _BIN_SPEED = 128 << 10, 32
_TRIES = 3
# Few, because each takes turns with lookups and the writer at the GIL.
_threads = ThreadPoolExecutor(2, "update")


class _TablesChanged(Exception):
    pass


@dataclass
class _Bound:
    engine: EngineState | None = None
    plans: Plans = field(default_factory=dict)
    error: EmbeddingError | None = None
    rated: tuple[str, ...] = ()
    """The tables that have a learning rate."""

    def confirmed(self, engine: EngineState) -> Plans:
        if engine is not self.engine and (self.error or not self._has_tables_of(engine)):
            raise _TablesChanged
        if self.error:
            raise self.error
        return self.plans

    def _has_tables_of(self, engine: EngineState) -> bool:
        return self.engine is not None and all(
            engine.tables.get(name) is self.engine.tables[name]
            for name in (*self.plans, *self.rated)
        )


class Update:
    __slots__ = ("_body", "_call", "_charged", "_encoding", "_name", "_request")

    def __init__(self, call: Call, name: str, body: bytes, encoding: Encoding) -> None:
        self._call, self._name, self._body, self._encoding = call, name, body, encoding
        self._charged = 0

    async def commit(self) -> Reply:
        if len(self._body) <= MiB:
            self._decode()
        else:
            await self._call.in_thread(self._decode)
        if len(self._body) > _WRITER_BYTES and self._work_bytes() > _WRITER_BYTES:
            # If its tables keep changing, the writer binds it after all.
            for _ in range(_TRIES):
                try:
                    return await self._commit_bound_ahead()
                except _TablesChanged as changed:
                    forget_frames(changed)
        return await self._submit(self._bind)

    def _decode(self) -> None:
        settings = self._call.context.settings
        self._request = decode_request(UpdateRequest, self._body, self._encoding, settings)

    def _work_bytes(self) -> int:
        request = self._request
        return sum(
            len(raw) // (_BIN_SPEED if self._encoding.is_bin(raw) else 1)
            for part in (request.delete, request.upsert, request.gradients)
            for member in (part or {}).values()
            for name in member.__struct_fields__
            if isinstance(raw := getattr(member, name), Raw)
        )

    def _bind(self, engine: EngineState, check_room: Callable[[int], None] | None = None) -> Plans:
        settings = self._call.context.settings
        return bind_update(self._request, self._encoding, settings, engine, check_room)

    async def _commit_bound_ahead(self) -> Reply:
        exchange = self._call.exchange
        exchange.admit()
        bound = await asyncio.get_running_loop().run_in_executor(_threads, self._bind_ahead)
        more = max(0, sum(plan.nbytes for plan in bound.plans.values()) - self._charged)
        exchange.admit(more)
        self._charged += more
        return await self._submit(bound.confirmed)

    def _bind_ahead(self) -> _Bound:
        (context, exchange), bound = self._call, _Bound()
        with suppress(EmbeddingError), context.catalog.lock.reading():
            bound.engine = engine_to_update(context.catalog, self._name, self._request)
        if bound.engine is not None:
            try:
                bound.plans = self._bind(
                    bound.engine, lambda nbytes: exchange.check_room(nbytes - self._charged)
                )
                bound.rated = tuple(learning_rates(self._request, self._encoding))
            except Overloaded:
                raise
            except EmbeddingError as error:
                forget_frames(error)
                bound.error = error
        return bound

    async def _submit(self, plans_for: Callable[[EngineState], Plans]) -> Reply:
        def plan() -> Plan:
            catalog = self._call.context.catalog
            engine = engine_to_update(catalog, self._name, self._request)
            change = written_rows(engine, plans_for(engine), catalog.pending)
            return Plan(
                change, lambda done: Reply(200, {"engine": change.engine, "version": done.version})
            )

        return await self._call.commit(plan, self._body, shares=len(self._body) <= MiB)
