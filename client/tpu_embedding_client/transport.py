"""The default transports: one of httpx's for each call in progress.

Threads that share httpx's pool can close each other's connections, and Ctrl-C can leave its lock
held or a connection half way through a call. A cancelled task can keep its connection for good,
and each call scans every connection once for each call that waits.
"""

import asyncio
import os
import ssl
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial

import httpx

_MOST_ASYNC_CONNECTIONS = 100


class TransportPerCall(httpx.BaseTransport):
    """Reuses a transport only after a reply read to its end. `deque` makes it safe for threads."""

    def __init__(self, verify: ssl.SSLContext | bool) -> None:
        self._context = httpx.create_ssl_context(verify)
        self._idle: deque[httpx.HTTPTransport] = deque()
        self._pid = os.getpid()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if self._pid != os.getpid():
            # After a fork these sockets are the parent's too, and each would read the other's rows.
            self.close()
            self._pid = os.getpid()
        try:
            transport = self._idle.pop()
        except IndexError:
            transport = httpx.HTTPTransport(verify=self._context)
        response = transport.handle_request(request)
        assert isinstance(response.stream, httpx.SyncByteStream)
        response.stream = _Watched(response.stream, lambda: self._idle.append(transport))
        return response

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


class _Watched(httpx.SyncByteStream):
    def __init__(self, stream: httpx.SyncByteStream, at_end: Callable[[], None]) -> None:
        self._stream, self._at_end = stream, at_end

    def __iter__(self) -> Iterator[bytes]:
        yield from self._stream
        self.close()  # Frees the connection before another call can take its transport.
        self._at_end()

    def close(self) -> None:
        self._stream.close()


class AsyncTransportPerCall(httpx.AsyncBaseTransport):
    """As `TransportPerCall`, but calls take turns: a program can have far more tasks than files."""

    def __init__(self, verify: ssl.SSLContext | bool) -> None:
        self._context = httpx.create_ssl_context(verify)
        self._idle: list[httpx.AsyncHTTPTransport] = []
        self._turns = asyncio.Semaphore(_MOST_ASYNC_CONNECTIONS)
        self._closed = False

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            async with asyncio.timeout(request.extensions["timeout"]["pool"]):
                await self._turns.acquire()
        except TimeoutError:
            raise httpx.PoolTimeout("No connection came free.") from None
        idle = self._idle
        transport = idle.pop() if idle else httpx.AsyncHTTPTransport(verify=self._context)
        try:
            response = await transport.handle_async_request(request)
        except BaseException:
            await self._end_turn(transport, False)
            raise
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = _AsyncWatched(response.stream, partial(self._end_turn, transport))
        return response

    async def _end_turn(self, transport: httpx.AsyncHTTPTransport, reusable: bool) -> None:
        self._turns.release()
        if reusable and not self._closed:
            self._idle.append(transport)
        else:
            await transport.aclose()

    async def aclose(self) -> None:
        self._closed = True
        while self._idle:
            await self._idle.pop().aclose()


class _AsyncWatched(httpx.AsyncByteStream):
    def __init__(
        self, stream: httpx.AsyncByteStream, at_close: Callable[[bool], Awaitable[None]]
    ) -> None:
        self._stream, self._at_close, self._read_whole = stream, at_close, False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for piece in self._stream:
            yield piece
        await self._stream.aclose()
        self._read_whole = True

    async def aclose(self) -> None:
        await self._at_close(self._read_whole)
