"""One call to the server: its key, encoding, retries and errors."""

import os
import random
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from functools import cache, lru_cache, partial
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import numpy as np

from .endpoint import DEFAULT_URL, Endpoint
from .errors import BY_STATUS, ClientError, ConnectionFailed, Refused, UnexpectedReply
from .files import PathLike, Upload
from .replies import Fault, Versioned
from .steps import Received, Request, Sleep, Steps

Reply = TypeVar("Reply")

_MSGPACK = "application/msgpack"
_RETRIED_STATUSES = {408, 429, 500, 502, 503, 504}
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 10.0
_LONGEST_RETRY_AFTER_SECONDS = 60.0


class _ErrorBody(msgspec.Struct):
    error: Fault


class Core(ABC):
    def __init__(
        self,
        url: str | None = None,
        *,
        key: str | None = None,
        timeout: float | None = 30.0,
        long_timeout: float | None = None,
        retries: int = 4,
        read_your_writes: bool = True,
        verify: PathLike | bool = True,
        cert: PathLike | None = None,
        proxy: str | None = None,
    ) -> None:
        """
        Args:
            url: Defaults to `EMBED_URL`, then to port 8080 of this machine.
            key: The bearer token. Defaults to `EMBED_KEY`.
            timeout: Seconds that an attempt may wait for a connection, to send, or for more of
                a reply.
            long_timeout: The wait for more of a reply to an import, export, snapshot or restore.
            retries: Further attempts after a failure that may pass.
            read_your_writes: Whether lookups and searches wait for this client's last write.
            verify: A file or folder of the authorities to trust, or whether to check at all.
            cert: A PEM file with this client's certificate and its key, if a gateway asks for one.
            proxy: Its URL, or "" for none. Defaults to the environment's, as for curl.
        """
        url = url if url is not None else os.getenv("EMBED_URL") or DEFAULT_URL
        endpoint = Endpoint.of(url, proxy, verify, cert)
        self.url = endpoint.url
        self.min_version = 0
        """Lookups and searches wait for this version. Each write raises it."""
        self._read_your_writes, self._version_lock = read_your_writes, threading.Lock()
        self._retries = retries
        self._timeout, self._long_timeout = timeout, long_timeout
        # libcurl would ask for a 100 before a large body, and wait a second if a proxy sent none.
        self._headers = [f"Accept: {_MSGPACK}", "Expect:"]
        if key := (os.getenv("EMBED_KEY", "") if key is None else key).strip():
            self._headers.append(f"Authorization: Bearer {_header_value(key, 'The key')}")
        self._open(endpoint)

    @abstractmethod
    def _open(self, endpoint: Endpoint) -> None: ...

    def _request(
        self,
        verb: str,
        target: str,
        body: object = None,
        *,
        query: Mapping[str, object] | None = None,
        upload: Upload | None = None,
        long: bool = False,
    ) -> Request:
        url = f"{self.url}{target}?{urlencode(query)}" if query else self.url + target
        headers = [*self._headers, f"Content-Type: {upload.content_type if upload else _MSGPACK}"]
        content = b"" if body is None else encode(body)
        reply_timeout = self._long_timeout if long else self._timeout
        return Request(verb, url, headers, content, upload, self._timeout, reply_timeout)

    def _ask(self, kind: type[Reply], request: Request) -> Steps[Reply]:
        received = yield from self._retried(
            partial(self._attempt, request), lambda: not request.upload or request.upload.repeatable
        )
        return self._decoded(kind, received.body)

    def _write(self, kind: type[Reply], request: Request, key: str | None) -> Steps[Reply]:
        """Every attempt carries the same idempotency key, so the write applies at most once."""
        key = uuid.uuid4().hex if key is None else key
        request.headers.append(f"Idempotency-Key: {_header_value(key, 'An idempotency key')}")
        try:
            reply = yield from self._ask(kind, request)
        except ClientError as error:
            error.idempotency_key = key
            raise
        self._note_written(reply)
        return reply

    def _note_written(self, reply: object) -> None:
        if self._read_your_writes and isinstance(reply, Versioned):
            with self._version_lock:
                self.min_version = max(self.min_version, reply.version)

    def _retried(
        self, attempt: Callable[[], Steps[Reply]], may_repeat: Callable[[], bool] = lambda: True
    ) -> Steps[Reply]:
        pause = _FIRST_PAUSE_SECONDS
        for _ in range(self._retries):
            try:
                return (yield from attempt())
            except (ConnectionFailed, Refused) as error:
                asked = _pause_asked(error)
                if asked is None or not may_repeat():
                    raise
            # The jitter comes on top, or all who were refused together would return together.
            yield Sleep(asked + pause * _jitter(0.5, 1.0))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        return (yield from attempt())

    def _attempt(self, request: Request) -> Steps[Received]:
        received: Received = yield request
        if not 200 <= received.status < 300:
            raise self._refusal(received)
        return received

    def _refusal(self, received: Received) -> Refused:
        status = received.status
        try:
            fault = msgspec.json.decode(received.body, type=_ErrorBody).error
        except (msgspec.DecodeError, UnicodeError):
            text = received.body[:200].decode(errors="replace").strip()
            fault = Fault("", f"{self.url} answered {status}: {text!r}")
        wait = _seconds_until(received.header("retry-after"))
        return BY_STATUS.get(status, Refused)(fault.message, fault.code, fault.field, status, wait)

    def _decoded(self, kind: type[Reply], body: bytes) -> Reply:
        try:
            reply: Reply = _decoder(kind).decode(body)  # type: ignore[arg-type]
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self._unexpected(error) from error
        return reply

    def _number_in(self, received: Received, header: str) -> int:
        if not (text := received.header(header.lower())).isdecimal():
            raise self._unexpected(f"the header {header} is missing")
        return int(text)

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


def _header_value(text: str, what: str) -> str:
    """The message leaves out the text, which may be a secret."""
    if not (text and text.isascii() and text.isprintable() and text == text.strip()):
        raise ValueError(f"{what} must be printable ASCII, with no space at either end.")
    return text


def _pause_asked(error: ConnectionFailed | Refused) -> float | None:
    """`None` if the fault will not pass soon."""
    if isinstance(error, ConnectionFailed):
        return 0.0
    asked = error.retry_after_seconds or 0.0
    may_pass = error.status in _RETRIED_STATUSES and asked <= _LONGEST_RETRY_AFTER_SECONDS
    return asked if may_pass else None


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
