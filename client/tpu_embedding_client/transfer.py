"""One request and its reply, in libcurl's terms. Every call of both clients is a `Transfer`."""

import math
import time
from collections.abc import Iterator
from threading import Event

import pycurl

from .endpoint import Endpoint
from .errors import ConnectionFailed, TimedOut, Untrusted
from .steps import Received, Request

_LONGEST_TICK_SECONDS = 0.1
_DAY_SECONDS = 86_400
_PROGRESS = (pycurl.PRETRANSFER_TIME_T, pycurl.SIZE_UPLOAD_T, pycurl.SIZE_DOWNLOAD_T)
_OPTIONS = {
    pycurl.NOSIGNAL: True,
    pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
    # In seconds. A firewall may forget an idle connection without a word.
    pycurl.MAXAGE_CONN: 5,
    pycurl.BUFFERSIZE: 256 << 10,
    pycurl.UPLOAD_BUFFERSIZE: 1 << 20,
}


class Transfer:
    """A libcurl handle, for one call after another: `begin`, have libcurl run it, and `end`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._url, self.handle = endpoint.url, pycurl.Curl()
        self._head: list[bytes] = []
        self._body: list[bytes] = []
        # Built-in callbacks are quick, and no signal's handler can raise inside one.
        readers = {
            pycurl.HEADERFUNCTION: self._head.append,
            pycurl.WRITEFUNCTION: self._body.append,
        }
        for option, value in (_OPTIONS | endpoint.options | readers).items():
            self.handle.setopt(option, value)

    def begin(self, request: Request, abandoned: Event | None = None) -> None:
        self._request, setopt = request, self.handle.setopt
        self._progress: object = None
        self._feeder = request.upload and _Feeder(iter(request.upload), abandoned)
        self.tick = min(_LONGEST_TICK_SECONDS, (request.timeout or 1) / 10)
        """The seconds between calls of `check_patience`."""
        setopt(pycurl.URL, request.url)
        setopt(pycurl.CUSTOMREQUEST, request.verb)
        setopt(pycurl.HTTPHEADER, request.headers)
        # When libcurl replaces a kept connection, `is_sent` still tells of the old one.
        connect_seconds = min(request.timeout or _DAY_SECONDS, _DAY_SECONDS)
        setopt(pycurl.CONNECTTIMEOUT_MS, math.ceil(1000 * connect_seconds))
        if self._feeder:
            setopt(pycurl.UPLOAD, True)
            # If a kept connection has just closed, libcurl cannot start the upload again.
            setopt(pycurl.FRESH_CONNECT, True)
            setopt(pycurl.READFUNCTION, self._feeder.read)
        else:
            setopt(pycurl.POSTFIELDS, request.content)

    @property
    def is_sent(self) -> bool:
        return bool(self.handle.getinfo(pycurl.POSTTRANSFER_TIME_T))

    def check_patience(self) -> None:
        """libcurl's own limits are on a whole call, or on its mean speed over several seconds."""
        now, progress = time.monotonic(), (len(self._head), *map(self.handle.getinfo, _PROGRESS))
        if progress != self._progress:
            self._progress, self._progressed_at = progress, now
        limit = self._request.reply_timeout if self.is_sent else self._request.timeout
        if limit is not None and now - self._progressed_at >= limit:
            raise self.failure(pycurl.E_OPERATION_TIMEDOUT, "")

    def feed_sink(self) -> None:
        sink = self._request.sink
        if sink and self._body and self.handle.getinfo(pycurl.RESPONSE_CODE) == 200:
            sink(self._take())

    def end(self) -> Received:
        # libcurl takes a reply that stops within its head for an empty one.
        has_head = self._head and not self._head[-1].strip()
        if not (has_head or self.handle.getinfo(pycurl.SIZE_DOWNLOAD_T)):
            raise self.failure(pycurl.E_PARTIAL_FILE, "it was closed before the reply was whole")
        self.feed_sink()
        received = self._take()
        self._head.clear()
        # An idle handle must not keep a large body alive.
        if self._feeder:
            self.handle.setopt(pycurl.UPLOAD, False)
            self.handle.setopt(pycurl.FRESH_CONNECT, False)
            self.handle.unsetopt(pycurl.READFUNCTION)
        self.handle.setopt(pycurl.POSTFIELDS, b"")
        del self._request, self._feeder
        return received

    def failure(self, code: int, message: str) -> Exception:
        if self._feeder and self._feeder.fault:
            return self._feeder.fault
        if code == pycurl.E_OPERATION_TIMEDOUT:
            return TimedOut(f"{self._url} did not answer in time.")
        if message.startswith("Unsupported proxy"):  # It goes on to quote the password.
            return ValueError(
                "The proxy's URL, from `proxy` or the environment, is not valid. Check its scheme "
                "and port, and percent-encode any password."
            )
        kind = Untrusted if code == pycurl.E_PEER_FAILED_VERIFICATION else ConnectionFailed
        return kind(f"The connection to {self._url} failed: {message}")

    def _take(self) -> Received:
        body = b"".join(self._body)
        self._body.clear()
        return Received(self.handle.getinfo(pycurl.RESPONSE_CODE), self._head.copy(), body)


class _Feeder:
    """An upload as libcurl reads it. pycurl would print an exception, and raise its own."""

    def __init__(self, pieces: Iterator[bytes], abandoned: Event | None) -> None:
        self._pieces, self._abandoned = pieces, abandoned
        self._left = memoryview(b"")
        self.fault: Exception | None = None

    def read(self, size: int) -> memoryview | int:
        try:
            left = self._left or memoryview(next(self._pieces, b""))
        except Exception as error:
            self.fault = error
        if self.fault or (self._abandoned and self._abandoned.is_set()):
            return pycurl.READFUNC_ABORT
        self._left = left[size:]
        return left[:size]
