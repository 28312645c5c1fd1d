"""What route modules share: a request's context, its scope check, and plain replies."""

import asyncio
import codecs
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeVar, get_type_hints

from fastapi import Depends, Request, Response, Security
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.datastructures import QueryParams
from starlette.types import Receive, Send
from starlette.types import Scope as AsgiScope

from app.api.auth import Scope
from app.api.bodies.encodings import Encoding, negotiate
from app.api.context import Context
from app.api.exchange import Exchange
from app.settings import MiB
from app.store.journal.replies import Idempotency, Reply
from app.store.operations import Task
from app.store.writing.plan import Plan, Write
from app.validation import validated
from tpu.errors import Invalid, TooLarge, quoted

ModelType = TypeVar("ModelType", bound=BaseModel)
Result = TypeVar("Result")

# Specs are decoded into Python objects whole, on the event loop.
_MOST_SPEC_BYTES = 1 << 20


class SmallBody:
    """Gathers what `Call.decode` will take, from a stream."""

    def __init__(self) -> None:
        self.data = bytearray()

    def write(self, piece: bytes | memoryview) -> None:
        _check_small(len(self.data) + len(piece))
        self.data += piece


def _check_small(nbytes: int) -> None:
    if nbytes > _MOST_SPEC_BYTES:
        message = f"A body on this route may have {_MOST_SPEC_BYTES:,} bytes. Split it."
        raise TooLarge("body_too_large", message)


class Call(NamedTuple):
    context: Context
    exchange: Exchange

    def respond(self, reply: Reply) -> Response:
        encoding = negotiate(self.exchange.headers)[1]
        return Response(
            encoding.encode(reply.body), reply.status, None, encoding.media_type.decode()
        )

    async def send(self, body: bytes, encoding: Encoding, status: int = 200) -> Response:
        await self.exchange.reply(status, [(b"content-type", encoding.media_type)], body)
        return SENT

    def decode(
        self, body: bytes, model: type[ModelType], headers: Mapping[bytes, bytes] | None = None
    ) -> ModelType:
        """`headers` are a part's own, in place of the request's."""
        _check_small(len(body))
        encoding = negotiate(self.exchange.headers if headers is None else headers)[0]
        body = body.removeprefix(codecs.BOM_UTF8)
        decoded = validated(model, encoding.decode(body, Any))
        encoding.refuse_repeats(body, levels=4)
        return decoded

    def refuse_parameters(self, *known: str) -> None:
        """`?dry_run=true` must not write, nor `?min_version=7` read something older."""
        if query := self.exchange.scope["query_string"]:
            sent: dict[str, str] = {}
            for name, value in QueryParams(query).multi_items():
                if name not in known:
                    message = f"{quoted(name)} is not a parameter here. Remove it."
                    raise Invalid("unknown_field", message, name)
                if sent.setdefault(name, value) != value:
                    raise sent_twice(name)

    async def refuse_body(self, instead: str) -> None:
        """`{"keys": [7]}` must not drop a whole table. Some clients always send `{}`."""
        if body := await self.exchange.body():
            encoding = negotiate(self.exchange.headers)[0]
            bare = body[:_MOST_SPEC_BYTES].removeprefix(codecs.BOM_UTF8).translate(None, b" \t\r\n")
            if len(body) > _MOST_SPEC_BYTES or bare not in (b"", encoding.encode({})):
                raise Invalid("unknown_field", f"This route takes no body. {instead}")

    async def read(self, look: Callable[[], Result]) -> Result:
        """Runs under the catalog's read lock, on a thread."""
        catalog = self.context.catalog

        def locked() -> Result:
            with catalog.lock.reading():
                catalog.check_open()
                return look()

        return await self.in_thread(locked)

    async def in_thread(self, work: Callable[[], Result]) -> Result:
        self.exchange.admit()
        return await asyncio.to_thread(work)

    async def write(self, plan: Callable[[], Plan], body: bytes = b"", *known: str) -> Response:
        return self.respond(await self.commit(plan, body, *known))

    async def commit(
        self, plan: Callable[[], Plan], body: bytes, *known: str, shares: bool = False
    ) -> Reply:
        """The writer runs `plan`, and finishes whether or not the caller stays."""
        self.refuse_parameters(*known)
        self.exchange.admit()
        identify = partial(self.exchange.idempotency, body)
        is_slow = len(body) > MiB and b"idempotency-key" in self.exchange.headers
        idempotency = await asyncio.to_thread(identify) if is_slow else identify()
        write = Write(plan, idempotency, shares=shares)
        return await asyncio.wrap_future(self.context.store.writer.submit(write))

    async def operate(
        self,
        attempt: Callable[[Task], Reply],
        idempotency: Idempotency | None,
        scratch: AbstractContextManager[object] | None = None,
    ) -> Response:
        """Long work: waits for it or, with `Prefer: respond-async`, answers 202 at once."""
        self.context.catalog.check_open()
        operations = self.context.store.operations

        def work(task: Task) -> Reply:
            with scratch or nullcontext():
                return self.context.store.attempts.once(idempotency, attempt, task)

        def start() -> str:
            if idempotency and (first := operations.find(idempotency)):
                with scratch or nullcontext():
                    return first
            return operations.start(work, idempotency)

        if b"respond-async" not in self.exchange.headers.get(b"prefer", b"").lower():
            return self.respond(await asyncio.wrap_future(operations.run(work)))
        operation_id = await self.in_thread(start)
        response = self.respond(Reply(202, {"id": operation_id}))
        response.headers["location"] = f"/v1/operations/{operation_id}"
        response.headers["preference-applied"] = "respond-async"
        return response


def sent_twice(name: str) -> Invalid:
    return Invalid("invalid_field", f"{name} comes twice, with two values. Remove one.", name)


class _Sent(Response):
    async def __call__(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        pass


SENT = _Sent()
"""What a route returns after it has replied through the exchange."""


class _Scoped(HTTPBearer):
    """The only way to a `Call`, so that no route can work without naming its scope."""

    def __init__(self, needed: Scope) -> None:
        super().__init__(scheme_name="key", description="From EMBED_*_KEYS, if the server has any.")
        self.needed = needed

    async def __call__(self, request: Request) -> Call:  # type: ignore[override]
        call = Call(*request.scope["embed"])
        call.context.guard.check(self.needed, call.exchange.headers)
        return call


def scope_of(route: Callable[..., object]) -> Scope:
    """The one that its `call` is annotated with."""
    (security,) = get_type_hints(route, include_extras=True)["call"].__metadata__
    return Scope(security.dependency.needed)


async def _open_to_all(request: Request) -> Call:
    return Call(*request.scope["embed"])


OpenCall = Annotated[Call, Depends(_open_to_all)]
ReadCall = Annotated[Call, Security(_Scoped(Scope.READ), scopes=["read"])]
WriteCall = Annotated[Call, Security(_Scoped(Scope.WRITE), scopes=["write"])]
AdminCall = Annotated[Call, Security(_Scoped(Scope.ADMIN), scopes=["admin"])]
