"""One request and its reply, as every route sees them, on the thin path and under FastAPI."""

import asyncio
import hashlib
import io
import time
from collections.abc import AsyncIterator, Iterable, Mapping

from starlette.types import Receive, Scope, Send

from app.api.errors import TooSlow, UnreadEncoding
from app.api.flow.admission import Admission
from app.api.flow.crowd import CROWDING, Crowding
from app.api.flow.outbox import OUTBOX
from app.api.flow.slow_bodies import SlowBodies
from app.settings import MiB, Settings
from app.store.journal.replies import Idempotency
from tpu.errors import Invalid, TooLarge, quoted

Headers = list[tuple[bytes, bytes]]

SMALL_BODY_BYTES = 128 << 10
"""Up to this, a body is decoded on the event loop."""
_MOST_KEY_BYTES = 1024


class Disconnected(Exception):
    """The caller has gone, or was dropped because it had stopped reading."""


class Exchange:
    __slots__ = (
        "_admission",
        "_held",
        "_receive",
        "_send",
        "_settings",
        "_slow_bodies",
        "began",
        "crowding",
        "headers",
        "request_id",
        "scope",
        "status",
    )

    def __init__(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        settings: Settings,
        admission: Admission,
        slow_bodies: SlowBodies,
    ) -> None:
        self.began = time.perf_counter()
        self.scope, self._receive, self._send = scope, receive, send
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.crowding: Crowding | None = scope["state"][CROWDING]
        self.request_id = b""
        self.status = 0
        """0 until the reply has begun."""
        self._settings, self._admission, self._slow_bodies = settings, admission, slow_bodies
        self._held: int | None = None

    def admit(self, nbytes: int = 0) -> None:
        """Takes a place in the queue, and so many more bytes, until the reply has been written."""
        if self._held is None:
            self._check_crowding()
            self._admission.enter()
            self._held = 0
        self._admission.charge(nbytes, self._held)
        self._held += nbytes

    def check_room(self, nbytes: int) -> None:
        """Refuses, before the work, a reply that is estimated not to fit. For any thread."""
        self._admission.check(nbytes, self._held or 0)

    def leave(self) -> None:
        if self._held is not None:
            self._admission.leave(self._held)

    def content_encoding(self, *readable: str) -> str | None:
        return content_encoding(self.headers, *readable)

    async def body(self) -> bytes:
        """A body that arrives in one piece takes no place in the queue."""
        self.content_encoding()
        self._check_crowding()
        limit = self._settings.max_body_bytes
        declared = int(self.headers.get(b"content-length", 0))
        if declared > limit:
            raise _too_large(limit)
        paid = declared if declared > SMALL_BODY_BYTES else 0
        if paid:
            self.admit(paid)
        chunk, more = await self._chunk(self.began)
        if not more and len(chunk) <= limit:
            return chunk
        # Joining chunks at the end would hold the body twice, and stall the loop while it copied.
        whole = io.BytesIO()
        size = whole.write(chunk)
        while size <= limit and more:
            if size > max(paid, SMALL_BODY_BYTES):
                self.admit(size - paid)
                paid = size
            chunk, more = await self._chunk(self.began)
            size += whole.write(chunk)
        if size > limit:
            raise _too_large(limit)
        return whole.getvalue()

    async def stream(self) -> AsyncIterator[bytes]:
        """A body of any size, about a MiB at a time, each within the time limit."""
        self._check_crowding()
        more = True
        while more:
            since, chunks, size = time.perf_counter(), [], 0
            while more and size < MiB:
                chunk, more = await self._chunk(since)
                chunks.append(chunk)
                size += len(chunk)
            yield b"".join(chunks)

    async def wait_until_gone(self) -> None:
        """Returns when the caller hangs up. Drops whatever is left of the body."""
        while (await self._receive())["type"] == "http.request":
            pass

    def idempotency(self, body: bytes) -> Idempotency | None:
        """`body` may be a digest of the body."""
        key = self.headers.get(b"idempotency-key")
        if key is None:
            return None
        if not 0 < len(key) <= _MOST_KEY_BYTES:
            rule = f"An Idempotency-Key has 1 to {_MOST_KEY_BYTES:,} bytes. A UUID serves well."
            raise Invalid("invalid_field", rule, "Idempotency-Key")
        scope = self.scope
        request = hashlib.sha256(b"%b %b\n" % (scope["method"].encode(), scope["query_string"]))
        request.update(body)
        named = hashlib.sha256(b"%b\n%b" % (scope["raw_path"], key))
        return Idempotency(named.hexdigest(), request.hexdigest())

    def start_message(self, status: int, headers: Headers) -> dict[str, object]:
        """Adds the headers that every reply has."""
        self.status = status
        timing = b"total;dur=%.3f" % (1000 * (time.perf_counter() - self.began))
        headers += (b"x-request-id", self.request_id), (b"server-timing", timing)
        return {"type": "http.response.start", "status": status, "headers": headers}

    async def reply(self, status: int, headers: Headers, body: bytes) -> None:
        headers.append((b"content-length", b"%d" % len(body)))
        whole = len(body) <= 4 * MiB
        if whole and self.scope["method"] == "POST":
            self.scope["state"][OUTBOX].join_next_two()
        await self._send(self.start_message(status, headers))
        if whole:
            await self._send({"type": "http.response.body", "body": body})
            return
        # In pieces, so that TLS neither copies it whole nor holds up the event loop.
        for first in range(0, len(body), MiB):
            await self.send_piece(body[first : first + MiB], more=first + MiB < len(body))

    async def start(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        await self._send(self.start_message(status, list(headers)))

    async def send_piece(self, piece: bytes, *, more: bool) -> None:
        """Waits for the piece before it to leave. The kernel drops a reader that has stalled."""
        await self._send({"type": "http.response.body", "body": piece, "more_body": more})
        # Not after the last: the connection's next request would meet this one in the queue.
        if more:
            await asyncio.sleep(0)
            if self.scope["state"][OUTBOX].is_closing():
                # Until uvicorn knows it too, it would log an unfinished reply as an error.
                await self.wait_until_gone()
                raise Disconnected

    def _check_crowding(self) -> None:
        """A probe has no body and takes no place in the queue, so it is never refused."""
        if self.crowding and self.crowding is Crowding.BUSY:
            raise self.crowding.error()

    async def _chunk(self, since: float) -> tuple[bytes, bool]:
        waiting, task = self._slow_bodies.waiting, self._slow_bodies.watch(since)
        try:
            message = await self._receive()
        except asyncio.CancelledError:
            if task is None or task in waiting or task.uncancel():
                raise
            message_text = (
                f"The body, or a MiB of an import, took more than {self._slow_bodies.seconds:g} s "
                "to arrive. Send it faster, or raise --body-timeout-seconds."
            )
            raise TooSlow("body_timeout", message_text) from None
        finally:
            waiting.pop(task, None)
        if message["type"] != "http.request":
            raise Disconnected
        return message["body"], message["more_body"]


def content_encoding(headers: Mapping[bytes, bytes], *readable: str) -> str | None:
    """None for a plain body. Any encoding that is not `readable` is refused."""
    sent = headers.get(b"content-encoding", b"").decode("latin-1").lower()
    if sent in ("", "identity"):
        return None
    if sent not in readable:
        remedy = " or ".join(["without compression", *(f"as {name}" for name in readable)])
        message = f"The body is compressed with {quoted(sent)}. Send it {remedy}."
        raise UnreadEncoding("unsupported_encoding", message, "Content-Encoding")
    return sent


def _too_large(limit: int) -> TooLarge:
    return TooLarge(
        "body_too_large",
        f"A body may have {limit:,} bytes, and this one has more. Split it, import it as a file, "
        "or raise --max-body-bytes.",
    )
