"""uvicorn's connection, with the shortcut, and with bounds on what a caller can make it hold."""

import asyncio
import time
from collections.abc import Sized
from functools import partial
from typing import Any, cast

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from app.api.connections.shortcut import Head, Shortcut
from app.api.errors import HeadTooLarge, refusal
from app.api.flow.crowd import CROWDING, Crowd, Crowding
from app.api.flow.held_replies import HeldReplies
from app.api.flow.outbox import OUTBOX, Outbox

MOST_HEAD_BYTES = 64 << 10
# Parsed at a time. A pipelined request takes up to a hundred times its size once it is parsed.
_PIECE_BYTES = 16 << 10
# The rest of a longer pipeline takes turns with other connections.
_ANSWERS_TO_ONE_READ = 16
# A refusal costs half of what a lookup does, so callers who retry at once must be slowed.
_UNREAD_AFTER_REFUSAL_SECONDS = 0.05


class _Flow(FlowControl):
    """Reads no further while pipelined requests wait. uvicorn would, after every reply."""

    def __init__(self, transport: asyncio.Transport, pipeline: Sized) -> None:
        super().__init__(transport)
        self._pipeline = pipeline

    def resume_reading(self) -> None:
        if self.read_paused and not self._pipeline:
            super().resume_reading()


class Connection(HttpToolsProtocol):
    def __init__(
        self,
        seconds: float,
        crowd: Crowd,
        shortcut: Shortcut | None,
        replies: HeldReplies,
        **arguments: Any,
    ) -> None:
        """A caller has `seconds` for a head, or for the rest of a refused request."""
        super().__init__(**arguments)
        self._seconds, self.crowd, self._shortcut, self._replies = seconds, crowd, shortcut, replies
        self.wire: asyncio.Transport | None = None
        self.idle_since = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._unparsed: bytes | memoryview = b""
        self._head_bytes = 0
        self._running: RequestResponseCycle | None = None
        self._crowding: Crowding | None = None
        self._fields: list[bytes] = []
        """The names and values of the head that is being read."""
        self._mid_head = self._answered = False
        self._lookup: Head | None = None
        """The request that is being read, while uvicorn has not been told of it."""
        self._body = b""
        self._answers_left = 0

    def accepted(self, wire: asyncio.Transport) -> None:
        """With the TCP transport, before any TLS handshake."""
        self.wire, self.idle_since = wire, time.monotonic()
        if self.crowd.closed:
            wire.close()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        wire = self.wire or transport
        self.accepted(wire)
        self.flow = _Flow(transport, self.pipeline)
        self._outbox = Outbox(transport, wire, self.flow, self.crowd.admission, self._replies)
        self.transport = cast(asyncio.Transport, self._outbox)
        self.app_state = {OUTBOX: self._outbox}
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self.hand_over()
        self.crowd.leave(self)
        self.crowd.answering.discard(self._outbox)
        self._outbox.emptied()
        self._stop_timer()
        self._unset_keepalive_if_required()
        self.pipeline.clear()
        # uvicorn tells the newest request, which in a pipeline is not the one that runs.
        self.cycle = self._running or self.cycle
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        cycle, crowd = self.cycle, self.crowd
        if (cycle is None or cycle.response_complete) and not self._lookup:
            crowded = len(crowd.open) > crowd.harmless
            self._crowding = crowd.judge() if crowded else None
            if crowded and self._crowding is Crowding.BUSY:
                self.retire(0)
        self._answers_left = _ANSWERS_TO_ONE_READ
        self._parse(bytes(self._unparsed) + data if self._unparsed else data)

    def on_message_begin(self) -> None:
        self.url, self._fields = b"", []
        self._mid_head, self._answered = True, False

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields += name, value

    def on_headers_complete(self) -> None:
        self._mid_head, self._head_bytes = False, 0
        if self._outbox.held:
            self._outbox.send_held()
        cycle = self.cycle
        is_next = (cycle is None or cycle.response_complete) and not self.flow.write_paused
        if is_next and self._shortcut and self._answers_left:
            self._lookup = self._shortcut.read_head(self.parser, self.url, self._fields)
        if not self._lookup:
            self._begin_cycle()
        elif self._timer:
            self._stop_timer()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self._lookup:
            self._body += body
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if (lookup := self._lookup) and self._shortcut:
            dated, shed = self.server_state.default_headers, self._crowding is not None
            if dated and (reply := self._shortcut.answer(lookup, self._body, dated[0], shed)):
                self._lookup, self._body, self._answered = None, b"", True
                self._answers_left -= 1
                self._outbox.write_soon(reply)
                self.idle_since = time.monotonic()
                if not self.timeout_keep_alive_task:
                    self._time_idleness(self.timeout_keep_alive)
                if shed:
                    self.flow.pause_reading()
                    self.loop.call_later(_UNREAD_AFTER_REFUSAL_SECONDS, self._read_again)
                return
            self.hand_over()
        super().on_message_complete()

    def hand_over(self) -> None:
        """Gives uvicorn as much as has been read of a lookup that the shortcut will not answer."""
        if self._lookup:
            body, self._lookup, self._body = self._body, None, b""
            self._begin_cycle()
            if body:
                super().on_body(body)

    def on_response_complete(self) -> None:
        self.idle_since = time.monotonic()
        self.crowd.answering.discard(self._outbox)
        super().on_response_complete()
        cycle = self.cycle
        if self._unparsed:
            self._parse(self._unparsed)
        elif cycle.response_complete and (cycle.more_body or self._mid_head):
            self._start_timer()

    def resume_writing(self) -> None:
        self.idle_since = time.monotonic()
        self._outbox.emptied()
        super().resume_writing()

    def is_idle(self) -> bool:
        """It has no request to answer, and no reply to send."""
        if not self.wire or self.wire.is_closing() or (self.flow and self.flow.write_paused):
            return False
        return (self.cycle is None or self.cycle.response_complete) and not self._lookup

    def retire(self, within: float) -> None:
        """The next reply says `Connection: close`, which the shortcut's cannot."""
        self._shortcut = None
        self.hand_over()
        super().retire(within)

    def shutdown(self) -> None:
        if self.transport:
            self.hand_over()
            super().shutdown()
        elif self.wire:
            self.wire.close()

    def timeout_keep_alive_handler(self) -> None:
        """The shortcut leaves this timer running, so the connection may not have been idle."""
        left = self.idle_since + self.timeout_keep_alive - time.monotonic()
        if left > 0:
            self._time_idleness(left)
        elif self._lookup:
            self.hand_over()
        else:
            super().timeout_keep_alive_handler()

    def _read_again(self) -> None:
        if not self._outbox.is_closing():
            self.flow.resume_reading()

    def _begin_cycle(self) -> None:
        self._unset_keepalive_if_required()
        url, fields = self.url, self._fields
        super().on_message_begin()
        self.url = url
        for name, value in zip(fields[::2], fields[1::2], strict=True):
            super().on_header(name, value)
        super().on_headers_complete()

    def _parse(self, data: bytes | memoryview) -> None:
        """Stops at a pipelined request, and goes on when that has begun."""
        self._answered = False
        if len(data) > _PIECE_BYTES:
            data = memoryview(data)
        while data and not self.pipeline and not self._outbox.is_closing():
            piece = data[:_PIECE_BYTES]
            self._head_bytes += len(piece)
            try:
                data = data[self._feed(piece) :]
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                self.logger.warning("Invalid HTTP request received.")
                self.send_400_response("Invalid HTTP request received.")
                return
            if self._head_bytes > MOST_HEAD_BYTES:
                self._refuse_head()
        self._unparsed = data or b""
        if self._lookup and self._shortcut:
            self._shortcut.await_body(self.hand_over)
        elif not self._answered:
            self._unset_keepalive_if_required()
            if self.cycle is None or self.cycle.response_complete:
                self._start_timer()

    def _feed(self, piece: bytes | memoryview) -> int:
        """Gives the bytes used. Java's `HttpClient` and `curl --http2` offer h2c, and httptools
        then takes the body for the new protocol's, so their head is read again without the offer.
        """
        try:
            self.parser.feed_data(piece)
        except httptools.HttpParserUpgrade as offer:
            version = self.parser.get_http_version().encode()
            first = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)
            headers = [b": ".join(header) for header in self.headers if header[0] != b"upgrade"]
            self.parser = httptools.HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            self.parser.feed_data(b"\r\n".join([first, *headers, b"", b""]))
            return int(offer.args[0])
        return len(piece)

    def _should_upgrade(self) -> bool:
        """Keeps uvicorn from starting a request that makes an offer."""
        return True

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._stop_timer()
        self._running = cycle
        self.crowd.answering.add(self._outbox)
        cycle.scope["state"][CROWDING], self._crowding = self._crowding, None
        waits = self.flow.write_paused
        super()._start_asgi_task(cycle, partial(self._after_last_reply, app) if waits else app)

    async def _after_last_reply(self, app: Any, *call: Any) -> None:
        await self.flow.drain()
        await app(*call)

    def _time_idleness(self, seconds: float) -> None:
        handler = self.timeout_keep_alive_handler
        self.timeout_keep_alive_task = self.loop.call_later(seconds, handler)

    def _start_timer(self) -> None:
        if not self._timer and not self._outbox.is_closing():
            self._timer = self.loop.call_later(self._seconds, self._outbox.close)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _refuse_head(self) -> None:
        # Behind a request that is still being answered, a reply would land inside the other.
        if self.cycle is None or self.cycle.response_complete:
            rule = f"The URL and headers may have {MOST_HEAD_BYTES:,} bytes. Send fewer."
            reply = refusal(HeadTooLarge("head_too_large", rule), "")
            head = STATUS_LINE[reply.status] + reply.header_lines()
            self._outbox.write(
                b"%bcontent-length: %d\r\n\r\n%b" % (head, len(reply.body), reply.body)
            )
        self._outbox.close()
