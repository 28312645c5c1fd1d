"""HTTP/1.1 as bytes, for both clients' connections. llhttp parses the replies.

Faults are httpx's exceptions, so that a call treats these connections and a transport alike.
"""

import selectors
import sys
import time
from typing import Protocol

import httpx
from httptools import (
    HttpParserCallbackError,
    HttpParserError,
    HttpParserUpgrade,
    HttpResponseParser,
)

from .steps import Received, Request

LAST_CHUNK = b"0\r\n\r\n"
_MOST_HEAD_BYTES = 100 << 10
# A firewall may forget an idle connection without a word.
_MOST_IDLE_SECONDS = 5.0
# epoll would take a second file for each connection.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def start_of(request: Request) -> bytes:
    """The whole request, or only its head if it has an upload."""
    lines = [b"%b %b HTTP/1.1\r\n" % (request.verb, request.target)]
    lines += [b"%b: %b\r\n" % header for header in request.headers]
    return b"".join([*lines, b"\r\n", request.content])


def chunk_of(piece: bytes) -> bytes:
    return b"".join([b"%x\r\n" % len(piece), piece, b"\r\n"])


def failure(error: Exception) -> httpx.TransportError:
    kind = httpx.TimeoutException if isinstance(error, TimeoutError) else httpx.NetworkError
    return kind(str(error) or type(error).__name__)


class _Socket(Protocol):
    def fileno(self) -> int: ...


class Rest:
    """Tells whether a connection is still fit for a call, after its time between calls."""

    def __init__(self, socket: _Socket) -> None:
        self._selector = _Selector()
        self._selector.register(socket.fileno(), selectors.EVENT_READ)
        self._until = 0.0

    def begin(self) -> None:
        self._until = time.monotonic() + _MOST_IDLE_SECONDS

    def was_quiet(self) -> bool:
        """Between replies, only the other end's goodbye can make it readable."""
        return time.monotonic() < self._until and not self._selector.select(0)


class _Unasked(Exception):
    """More followed a whole reply."""


class Replies:
    """One connection's replies, one at a time. The parser calls the `on_` methods."""

    def __init__(self) -> None:
        self.status = self._head_bytes = 0
        """0 until the head is whole."""
        self.headers: dict[str, str] = {}
        self.pieces: list[bytes] = []
        self.is_whole = self.keeps_alive = self._has_more = False
        self.on_body = self.pieces.append
        self._parser = HttpResponseParser(self)
        # Some proxies write these. They endanger only a reader that passes replies on.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def feed(self, data: bytes | memoryview) -> None:
        """No bytes mean that the other end has closed."""
        if not data:
            self._end()
            return
        handled = sys.exception()
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            if isinstance(error, HttpParserCallbackError) and not self._has_more:
                # The parser wraps a signal's exception, and loses it inside a caller's `except`.
                cause = error.__context__ if handled is None else None
                raise cause or KeyboardInterrupt from None
            if not self.is_whole:
                raise httpx.RemoteProtocolError(f"the reply is not HTTP ({error})") from None
            self.keeps_alive = False
        if not self.status:
            self._head_bytes += len(data)
            if self._head_bytes > _MOST_HEAD_BYTES:
                raise httpx.RemoteProtocolError("the reply's headers are too long")

    def take_body(self) -> bytes:
        """What has come since the last time."""
        body = b"".join(self.pieces)
        self.pieces.clear()
        return body

    def take(self) -> Received:
        received = Received(self.status, self.headers, self.take_body())
        self.status = self._head_bytes = 0
        self.is_whole = False
        return received

    def on_message_begin(self) -> None:
        if self.is_whole:
            self._has_more = True
            raise _Unasked
        self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").rstrip(" \t")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self.keeps_alive = status, self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self.is_whole = bool(self.status)

    def _end(self) -> None:
        """It ends a body that has neither a length nor chunks."""
        self.keeps_alive = False
        is_framed = "content-length" in self.headers or "transfer-encoding" in self.headers
        if not self.is_whole and (is_framed or not self.status):
            raise httpx.RemoteProtocolError("it was closed before the reply was whole")
        self.is_whole = True
