"""Answers a small lookup or score from the parser's last callback, with no scope, task or timer.

Those cost several times what the lookup does. A lookup changes nothing, so whatever is unusual
about one, any error included, is simply declined here and served the usual way.
"""

import asyncio
import re
import time
from collections.abc import Callable
from typing import NamedTuple

import httptools

from app.api.auth import Scope
from app.api.bodies.encodings import Encoding, negotiate
from app.api.context import Context
from app.api.errors import refusal
from app.api.exchange import SMALL_BODY_BYTES
from app.api.flow.crowd import Crowding
from app.api.flow.outbox import Pieces
from tpu.engine.spec import NAME_PATTERN
from tpu.errors import EmbeddingError

_PATH = re.compile(rb"/v1/engines/(%b)/(lookup|score)" % NAME_PATTERN.encode())
# A remembered header takes over a hundred bytes, however short it is.
_MOST_HEAD_BYTES, _MOST_HEADERS, _MOST_HEADS = 4096, 64, 1024
# Many clients send a body right after its head. A slower one gets ASGI's deadline and its 408.
_BODY_SECONDS = 0.05
_UNUSUAL = frozenset([b"transfer-encoding", b"content-encoding", b"expect", b"upgrade"])
_LAST_HEADERS = b"content-length: %d\r\nx-request-id: %b\r\nserver-timing: total;dur=%.3f\r\n\r\n"
_REPLY_HEAD = b"HTTP/1.1 200 OK\r\n%b: %b\r\ncontent-type: %b\r\n" + _LAST_HEADERS
_SHED = refusal(Crowding.BACKLOG.error(), "/v1")
_SHED_HEAD = b"HTTP/1.1 429 Too Many Requests\r\n%b: %b\r\n" + _SHED.header_lines() + _LAST_HEADERS


class Head(NamedTuple):
    """Of a plain lookup or score by a caller who may make it."""

    route: str
    serve: Callable[[str, bytes, Encoding, Encoding], bytes | memoryview | None]
    engine: str
    headers: dict[bytes, bytes]
    encoding: Encoding
    reply_encoding: Encoding


class Shortcut:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._most_body_bytes = min(SMALL_BODY_BYTES, context.settings.max_body_bytes)
        # A caller mostly sends the same few.
        self._heads: dict[tuple[bytes, ...], Head] = {}
        self._awaiting_bodies: set[Callable[[], None]] = set()

    def read_head(
        self, parser: httptools.HttpRequestParser, url: bytes, fields: list[bytes]
    ) -> Head | None:
        """`fields` are names and values in turn."""
        if not (head := self._heads.get(sent := (url, *fields))):
            if not (head := self._check_head(url, fields)):
                return None
            if len(self._heads) == _MOST_HEADS:
                self._heads.clear()
            self._heads[sent] = head
        is_plain = parser.get_method() == b"POST" and parser.get_http_version() == "1.1"
        return head if is_plain and parser.should_keep_alive() else None

    def await_body(self, give_up: Callable[[], None]) -> None:
        """Calls `give_up` soon. One timer serves all."""
        if not self._awaiting_bodies:
            asyncio.get_running_loop().call_later(_BODY_SECONDS, self._stop_waiting)
        self._awaiting_bodies.add(give_up)

    def answer(
        self, head: Head, body: bytes, date: tuple[bytes, bytes], shed: bool
    ) -> Pieces | None:
        """The reply's head and body. With `shed`, a 429."""
        began, context = time.perf_counter(), self._context
        if context.service.draining:
            return None
        route, serve, engine, headers, encoding, reply_encoding = head
        if shed:
            seconds = time.perf_counter() - began
            context.metrics.count_request(route, _SHED.status, seconds)
            last = len(_SHED.body), context.request_id(headers), 1000 * seconds
            return _SHED_HEAD % (*date, *last), _SHED.body
        try:
            if (reply := serve(engine, body, encoding, reply_encoding)) is None:
                return None
        except Exception:
            return None
        seconds = time.perf_counter() - began
        context.metrics.count_request(route, 200, seconds)
        fields = reply_encoding.media_type, len(reply), context.request_id(headers), 1000 * seconds
        return _REPLY_HEAD % (date + fields), reply

    def _check_head(self, url: bytes, fields: list[bytes]) -> Head | None:
        path = _PATH.fullmatch(url)
        if not path or len(fields) > 2 * _MOST_HEADERS or sum(map(len, fields)) > _MOST_HEAD_BYTES:
            return None
        pairs = zip(fields[::2], fields[1::2], strict=True)
        headers = {name.lower(): value.rstrip(b" \t") for name, value in pairs}
        if self._context.settings.access_log or not _UNUSUAL.isdisjoint(headers):
            return None
        if int(headers.get(b"content-length", 0)) > self._most_body_bytes:
            return None
        try:
            self._context.guard.check(Scope.READ, headers)
        except EmbeddingError:
            return None
        engine, step, at_once = path[1].decode(), path[2].decode(), self._context.at_once
        serve = at_once.look_up if step == "lookup" else at_once.score
        return Head(f"/v1/engines/{{engine}}/{step}", serve, engine, headers, *negotiate(headers))

    def _stop_waiting(self) -> None:
        waiting, self._awaiting_bodies = self._awaiting_bodies, set()
        for give_up in waiting:
            give_up()
