"""Answers a small lookup that arrived whole, without a task, a timer or an ASGI call.

Those cost twice what the lookup does. A lookup changes nothing, so whatever is unusual about one,
any error included, is simply declined here and served the usual way.
"""

import re
import time
from functools import lru_cache, partial
from typing import NamedTuple

import httptools

from app.api.auth import Scope
from app.api.binding import bind_lookup
from app.api.context import Context
from app.api.crowd import Crowding
from app.api.encodings import Encoding, negotiate
from app.api.errors import refusal
from app.api.exchange import SMALL_BODY_BYTES
from app.api.requests import LookupRequest, decode_request
from app.api.results import encode_found
from tpu.engine.spec import NAME_PATTERN

_ROUTE = "/v1/engines/{engine}/lookup"
_FIRST_LINE = re.compile(rb"POST /v1/engines/(%b)/lookup HTTP/1\.1\r\n" % NAME_PATTERN.encode())
_MOST_HEAD_BYTES = 4096
_UNUSUAL = frozenset([b"transfer-encoding", b"content-encoding", b"expect", b"upgrade"])
_LAST_HEADERS = b"content-length: %d\r\nx-request-id: %b\r\nserver-timing: total;dur=%.3f\r\n\r\n"
_REPLY_HEAD = b"HTTP/1.1 200 OK\r\n%b: %b\r\ncontent-type: %b\r\n" + _LAST_HEADERS
_SHED = refusal(Crowding.BACKLOG.error(), _ROUTE)
_SHED_HEAD = b"HTTP/1.1 429 Too Many Requests\r\n%b: %b\r\n" + _SHED.header_lines() + _LAST_HEADERS


class _Head(NamedTuple):
    engine: str
    headers: dict[bytes, bytes]
    body_bytes: int
    encoding: Encoding
    reply_encoding: Encoding


class _HeadReader:
    def __init__(self, head: bytes) -> None:
        self.headers: dict[bytes, bytes] = {}
        self.keeps_alive = False
        self._parser = httptools.HttpRequestParser(self)
        try:
            self._parser.feed_data(head)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.keeps_alive = False
        del self._parser

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value.rstrip(b" \t")

    def on_headers_complete(self) -> None:
        self.keeps_alive = self._parser.should_keep_alive()


# A caller mostly sends the same few heads.
@lru_cache(maxsize=1024)
def _read_head(head: bytes) -> _Head | None:
    line = _FIRST_LINE.match(head)
    if not line or not (read := _HeadReader(head)).keeps_alive or _UNUSUAL & read.headers.keys():
        return None
    body_bytes = int(read.headers.get(b"content-length", 0))
    return _Head(line[1].decode(), read.headers, body_bytes, *negotiate(read.headers))


class Shortcut:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._most_body_bytes = min(SMALL_BODY_BYTES, context.settings.max_body_bytes)

    def answer(
        self, data: bytes, date: tuple[bytes, bytes], shed: bool
    ) -> tuple[bytes, bytes] | None:
        """The reply's head and body, if `data` is exactly one such request. With `shed`, a 429."""
        began, context = time.perf_counter(), self._context
        settings = context.settings
        if settings.access_log or context.service.draining:
            return None
        body_at = data.find(b"\r\n\r\n", 0, _MOST_HEAD_BYTES) + 4
        try:
            head = _read_head(data[:body_at])
            if not head or not head.body_bytes == len(data) - body_at <= self._most_body_bytes:
                return None
            engine, headers, _, encoding, reply_encoding = head
            context.guard.check(Scope.READ, headers)
            if shed:
                seconds = time.perf_counter() - began
                context.metrics.count_request(_ROUTE, _SHED.status, seconds)
                last = len(_SHED.body), context.request_id(headers), 1000 * seconds
                return _SHED_HEAD % (*date, *last), _SHED.body
            request = decode_request(LookupRequest, data[body_at:], encoding, settings)
            if request.min_version and not context.catalog.has_reached(request.min_version):
                return None
            bind = partial(bind_lookup, request, encoding, settings)
            begun = context.reads.begin(engine, bind, as_text=not reply_encoding.binary)
            if not begun or not begun.found:
                return None
            body = encode_found(request.features, request.dtype, reply_encoding, begun.found)
        except Exception:
            return None
        seconds = time.perf_counter() - began
        context.metrics.count_keys(begun.cost.keys, begun.found)
        context.metrics.count_request(_ROUTE, 200, seconds)
        fields = reply_encoding.media_type, len(body), context.request_id(headers), 1000 * seconds
        return _REPLY_HEAD % (*date, *fields), body
