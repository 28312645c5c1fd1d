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

from app.api.crowd import CROWDING, Crowd, Crowding
from app.api.errors import HeadTooLarge, refusal
from app.api.held_replies import HeldReplies
from app.api.outbox import OUTBOX, Outbox
from app.api.shortcut import Shortcut

MOST_HEAD_BYTES = 64 << 10
# Parsed at a time. A pipelined request takes up to a hundred times its size once it is parsed.
_PIECE_BYTES = 16 << 10
# A declined lookup is decoded twice, and the next one on its connection is likely the same.
_READS_AFTER_DECLINE = 8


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
        self._unparsed = memoryview(b"")
        self._head_bytes = 0
        self._running: RequestResponseCycle | None = None
        self._crowding: Crowding | None = None
        self._reads_before_shortcut = 0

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
        if self._outbox.held:
            self._outbox.send_held()
        cycle, crowd = self.cycle, self.crowd
        if cycle is None or cycle.response_complete:
            crowded = len(crowd.open) > crowd.harmless
            self._crowding = crowd.judge() if crowded else None
            if crowded and self._crowding is Crowding.BUSY:
                self.retire(0)
            if self._answered_at_once(data):
                return
        self._unparsed = memoryview(bytes(self._unparsed) + data if self._unparsed else data)
        self._parse()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        self.idle_since = time.monotonic()
        self.crowd.answering.discard(self._outbox)
        super().on_response_complete()
        cycle = self.cycle
        if self._unparsed:
            self._parse()
        elif cycle.response_complete and (cycle.more_body or cycle.scope is not self.scope):
            self._start_timer()

    def resume_writing(self) -> None:
        self.idle_since = time.monotonic()
        self._outbox.emptied()
        super().resume_writing()

    def is_idle(self) -> bool:
        """It has no request to answer, and no reply to send."""
        if not self.wire or self.wire.is_closing() or (self.flow and self.flow.write_paused):
            return False
        return self.cycle is None or self.cycle.response_complete

    def retire(self, within: float) -> None:
        """The next reply says `Connection: close`, which the shortcut's cannot."""
        self._shortcut = None
        super().retire(within)

    def shutdown(self) -> None:
        if self.transport:
            super().shutdown()
        elif self.wire:
            self.wire.close()

    def timeout_keep_alive_handler(self) -> None:
        """The shortcut leaves this timer running, so the connection may not have been idle."""
        left = self.idle_since + self.timeout_keep_alive - time.monotonic()
        if left > 0:
            self._time_idleness(left)
        else:
            super().timeout_keep_alive_handler()

    def _answered_at_once(self, data: bytes) -> bool:
        cycle, dated = self.cycle, self.server_state.default_headers
        mid_request = (cycle.scope is not self.scope or cycle.more_body) if cycle else self.scope
        if mid_request or self.flow.write_paused or not dated or not self._shortcut:
            return False
        shed = self._crowding is not None
        if self._reads_before_shortcut and not shed:
            self._reads_before_shortcut -= 1
            return False
        if not (reply := self._shortcut.answer(data, dated[0], shed)):
            self._reads_before_shortcut = _READS_AFTER_DECLINE
            return False
        self._outbox.write_soon(reply)
        self.idle_since = time.monotonic()
        if self._timer:
            self._stop_timer()
            self._time_idleness(self.timeout_keep_alive)
        return True

    def _parse(self) -> None:
        """Stops at a pipelined request, and goes on when that has begun."""
        self._unset_keepalive_if_required()
        while self._unparsed and not self.pipeline and not self._outbox.is_closing():
            before, piece = self.cycle, self._unparsed[:_PIECE_BYTES]
            self._head_bytes += len(piece)
            try:
                self._unparsed = self._unparsed[self._feed(piece) :] or memoryview(b"")
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                self.logger.warning("Invalid HTTP request received.")
                self.send_400_response("Invalid HTTP request received.")
                return
            if self.cycle is not before:
                self._head_bytes = 0
            elif self._head_bytes > MOST_HEAD_BYTES:
                self._refuse_head()
        if self.cycle is None or self.cycle.response_complete:
            self._start_timer()

    def _feed(self, piece: memoryview) -> int:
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
