"""One call to the server: its headers, its idempotency key, and what its reply means."""

import os
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache, partial
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec

from .encoding import encode, without_none
from .endpoint import DEFAULT_URL, Endpoint
from .errors import BY_STATUS, ClientError, Refused, UnexpectedReply
from .files import PathLike, Upload
from .replies import Fault, Versioned
from .retries import retried, seconds_until
from .steps import Received, Request, Steps

Reply = TypeVar("Reply")

_MSGPACK = "application/msgpack"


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
            long_timeout: The wait for more of a reply to long work, such as an import.
            retries: Further attempts after a failure that may pass.
            read_your_writes: Whether reads of rows and keys wait for this client's last write.
            verify: A file or folder of the authorities to trust, or whether to check at all.
            cert: A PEM file with this client's certificate and its key, if a gateway asks for one.
            proxy: Its URL, or "" for none. Defaults to the environment's, as for curl.
        """
        url = url if url is not None else os.getenv("EMBED_URL") or DEFAULT_URL
        endpoint = Endpoint.of(url, proxy, verify, cert)
        self.url = endpoint.url
        self.min_version = 0
        """Reads of rows and keys wait for this version. Each write raises it."""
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
        return self._decoded(kind, (yield from self._fetch(request)).body)

    def _fetch(self, request: Request) -> Steps[Received]:
        retries = 0 if request.upload and not request.upload.repeatable else self._retries
        return retried(partial(self._attempt, request), retries)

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

    def _read_options(self, min_version: int, timeout_ms: float | None = None) -> dict[str, object]:
        version = max(min_version, self.min_version)
        return without_none(min_version=version or None, timeout_ms=timeout_ms)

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
            if 300 <= status < 400 and (to := received.header("location")):
                fault = Fault("", f"{self.url} redirects to {to!r}. Use that server's URL.")
        wait = seconds_until(received.header("retry-after"))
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


def _header_value(text: str, what: str) -> str:
    """The message leaves out the text, which may be a secret."""
    if not (text and text.isascii() and text.isprintable() and text == text.strip()):
        raise ValueError(f"{what} must be printable ASCII, with no space at either end.")
    return text


@cache
def _decoder(kind: type) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)
