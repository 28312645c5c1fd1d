"""One call to the server: its address, key, encoding, retries and errors."""

import os
import random
import ssl
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache, lru_cache, partial
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import httpx
import msgspec
import numpy as np

from .errors import BY_STATUS, ClientError, ConnectionFailed, Refused, TimedOut, UnexpectedReply
from .files import Upload
from .replies import Fault, Versioned
from .steps import Received, Request, Send, Sleep, Steps

Reply = TypeVar("Reply")

DEFAULT_URL = "http://127.0.0.1:8080"
_MSGPACK = b"application/msgpack"
_RETRIED_STATUSES = {408, 429, 500, 502, 503, 504}
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 10.0
_LONGEST_RETRY_AFTER_SECONDS = 60.0


class _ErrorBody(msgspec.Struct):
    error: Fault


class Core:
    def __init__(
        self,
        url: str | None,
        key: str | None,
        timeout: float | None,
        long_timeout: float | None,
        retries: int,
        read_your_writes: bool,
    ) -> None:
        self.url = _checked_url(url if url is not None else os.getenv("EMBED_URL") or DEFAULT_URL)
        self.min_version = 0
        """Lookups and searches wait for this version. Each write raises it."""
        self._read_your_writes, self._version_lock = read_your_writes, threading.Lock()
        self._retries = retries
        self._timeout, self._long_timeout = timeout, long_timeout
        parsed = httpx.URL(self.url)
        self._prefix = parsed.raw_path.rstrip(b"/")
        self._headers = [(b"host", parsed.netloc), (b"accept", _MSGPACK)]
        if key := (os.getenv("EMBED_KEY", "") if key is None else key).strip():
            self._headers.append((b"authorization", b"Bearer " + _header_value(key, "The key")))

    def _request(
        self,
        verb: str,
        target: str,
        body: object = None,
        *,
        query: Mapping[str, object] | None = None,
        headers: Mapping[bytes, bytes] | None = None,
        upload: Upload | None = None,
        long: bool = False,
    ) -> Request:
        sent = self._headers + list(headers.items() if headers else ())
        content = b"" if body is None else encode(body)
        if upload is None:
            sent += (b"content-type", _MSGPACK), (b"content-length", b"%d" % len(content))
        else:
            sent += (
                (b"content-type", upload.content_type),
                (b"transfer-encoding", b"chunked"),
            )
        path = self._prefix + (f"{target}?{urlencode(query)}" if query else target).encode()
        reply_timeout = self._long_timeout if long else self._timeout
        return Request(verb.encode(), path, sent, content, upload, self._timeout, reply_timeout)

    def _ask(self, kind: type[Reply], request: Request) -> Steps[Reply]:
        received = yield from self._retried(partial(self._attempt, Send(request)))
        return self._decoded(kind, received.body)

    def _write(
        self, kind: type[Reply], request: Request, key: str | None, *, repeatable: bool = True
    ) -> Steps[Reply]:
        """Every attempt carries the same idempotency key, so the write applies at most once."""
        key = uuid.uuid4().hex if key is None else key
        request.headers.append((b"idempotency-key", _header_value(key, "An idempotency key")))
        try:
            if repeatable:
                reply = yield from self._ask(kind, request)
            else:
                reply = self._decoded(kind, (yield from self._attempt(Send(request))).body)
        except ClientError as error:
            error.idempotency_key = key
            raise
        self._note_written(reply)
        return reply

    def _note_written(self, reply: object) -> None:
        if self._read_your_writes and isinstance(reply, Versioned):
            with self._version_lock:
                self.min_version = max(self.min_version, reply.version)

    def _retried(self, attempt: Callable[[], Steps[Reply]]) -> Steps[Reply]:
        pause = _FIRST_PAUSE_SECONDS
        for _ in range(self._retries):
            try:
                return (yield from attempt())
            except ConnectionFailed:
                asked = 0.0
            except Refused as error:
                asked = error.retry_after_seconds or 0.0
                if error.status not in _RETRIED_STATUSES or asked > _LONGEST_RETRY_AFTER_SECONDS:
                    raise
            # The jitter comes on top, or all who were refused together would return together.
            yield Sleep(asked + pause * _jitter(0.5, 1.0))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        return (yield from attempt())

    def _attempt(self, send: Send) -> Steps[Received]:
        received = yield from self._exchange(send)
        if not 200 <= received.status < 300:
            raise self._refusal(received)
        return received

    def _exchange(self, send: Send) -> Steps[Received]:
        try:
            received: Received = yield send
        except httpx.PoolTimeout as error:
            raise TimedOut(
                f"This client's other calls to {self.url} hold every connection."
            ) from error
        except httpx.TimeoutException as error:
            raise TimedOut(f"{self.url} did not answer in time.") from error
        except (httpx.TransportError, ssl.SSLError) as error:  # Async httpx lets the second by.
            cause = str(error) or type(error).__name__
            raise ConnectionFailed(f"The connection to {self.url} failed: {cause}") from error
        return received

    def _refusal(self, received: Received) -> Refused:
        status = received.status
        try:
            fault = msgspec.json.decode(received.body, type=_ErrorBody).error
        except (msgspec.DecodeError, UnicodeError):
            text = received.body[:200].decode(errors="replace").strip()
            fault = Fault("", f"{self.url} answered {status}: {text!r}")
        wait = _seconds_until(received.headers.get("retry-after", ""))
        return BY_STATUS.get(status, Refused)(fault.message, fault.code, fault.field, status, wait)

    def _decoded(self, kind: type[Reply], body: bytes) -> Reply:
        try:
            reply: Reply = _decoder(kind).decode(body)  # type: ignore[arg-type]
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self._unexpected(error) from error
        return reply

    def _unexpected(self, cause: object) -> UnexpectedReply:
        return UnexpectedReply(f"{self.url} did not answer as an embedding server does: {cause}")


def segment(name: str) -> str:
    """A name as part of a path. Dots and slashes, even quoted, would lead to another route."""
    if name in ("", ".", "..") or "/" in name:
        raise ValueError(f"{name!r} is not a valid name.")
    return quote(name, safe="")


@lru_cache(maxsize=256)
def engine_path(engine: str, table: str | None = None) -> str:
    path = f"/v1/engines/{segment(engine)}"
    return path if table is None else f"{path}/tables/{segment(table)}"


def _plain(value: object) -> object:
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        return value.item()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"A {type(value).__name__} cannot be sent here.")


def encode(body: object) -> bytes:
    try:
        return msgspec.msgpack.encode(body, enc_hook=_plain)
    except OverflowError as error:
        raise ValueError("A key or other integer does not fit in 64 bits.") from error


def _checked_url(url: str) -> str:
    with suppress(httpx.InvalidURL):
        parsed = httpx.URL(url)
        if parsed.userinfo:
            raise ValueError("The URL may not hold a user or password. Pass the key on its own.")
        # A port out of range would wrap round to another.
        addressed = parsed.host and 0 <= (parsed.port or 0) < 1 << 16
        if parsed.scheme in ("http", "https") and addressed and not set(url) & set("?#"):
            return url.rstrip("/")
    raise ValueError(f"{url!r} is not a server's URL, such as {DEFAULT_URL}.")


def _header_value(text: str, what: str) -> bytes:
    """The message leaves out the text, which may be a secret."""
    if not (text and text.isascii() and text.isprintable() and text == text.strip()):
        raise ValueError(f"{what} must be printable ASCII, with no space at either end.")
    return text.encode()


def _seconds_until(retry_after: str) -> float | None:
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


@cache
def _decoder(kind: type) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)


# Not the global generator: a caller's seed would align the workers' pauses.
_jitter = random.SystemRandom().uniform
