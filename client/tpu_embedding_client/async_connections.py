"""`AsyncClient`'s connections. Calls take turns: a program can have far more tasks than files."""

import asyncio
from typing import cast

import httpx

from .dialing import first_to_answer
from .steps import Address, Received, Request, Send
from .wire import LAST_CHUNK, Replies, Rest, chunk_of, failure, start_of

_MOST_CONNECTIONS = 100
# What is written between waits, and what is gathered for a sink's thread.
_PIECE_BYTES = 1 << 20


class AsyncConnections:
    """Reuses a connection only after a reply read to its end."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._idle: list[_Connection] = []
        self._turns = asyncio.Semaphore(_MOST_CONNECTIONS)
        self._closed = False

    async def exchange(self, send: Send) -> Received:
        await self._take_turn(send.request.timeout)
        connection, is_kept = None, False
        try:
            connection = self._rested() or await self._connect(send.request.timeout)
            received = await connection.exchange(send)
            is_kept = connection.is_reusable and not self._closed
            return received
        finally:
            self._turns.release()
            if connection and is_kept:
                connection.rest.begin()
                self._idle.append(connection)
            elif connection:
                connection.close()
                await asyncio.sleep(0)  # The loop closes the socket in its next turn.

    async def aclose(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()
        await asyncio.sleep(0)

    async def _take_turn(self, timeout: float | None) -> None:
        if not self._turns.locked():  # A timer would cost a tenth of a small call.
            await self._turns.acquire()
            return
        try:
            async with asyncio.timeout(timeout):
                await self._turns.acquire()
        except TimeoutError:
            raise httpx.PoolTimeout("No connection came free.") from None

    def _rested(self) -> "_Connection | None":
        while self._idle:
            connection = self._idle.pop()
            if connection.is_reusable and connection.rest.was_quiet():
                return connection
            connection.close()
        return None

    async def _connect(self, timeout: float | None) -> "_Connection":
        (host, port, tls), loop = self._address, asyncio.get_running_loop()
        try:
            async with asyncio.timeout(timeout):
                plain, name = await first_to_answer(host, port), host if tls else None
                made = loop.create_connection(
                    _Connection, sock=plain, ssl=tls, server_hostname=name
                )
                return (await made)[1]
        except (OSError, UnicodeError) as error:  # The second is for a name's empty label.
            raise failure(error) from error


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._loop, self._replies = asyncio.get_running_loop(), Replies()
        self._news: asyncio.Future[bool] | None = None
        self._fault: Exception | None = None
        self._may_write = True
        self._for_sink: int | None = None
        """In a call with a sink, the bytes that have come since it was last fed."""
        self.is_reusable = False

    async def exchange(self, send: Send) -> Received:
        (request, sink), replies = send, self._replies
        self.is_reusable, self._for_sink = False, 0 if sink else None
        all_sent = await self._send_all(request)
        while True:
            if sink and replies.status == 200 and replies.pieces:
                self._for_sink = 0
                if not self._transport.is_closing():
                    self._transport.resume_reading()
                await asyncio.to_thread(sink, replies.headers, replies.take_body())
            elif replies.is_whole:
                self.is_reusable = all_sent and replies.keeps_alive and not self._fault
                return replies.take()
            elif self._fault:
                raise self._fault
            else:
                await self._wait(request.reply_timeout)

    def close(self) -> None:
        self.is_reusable = False
        self._transport.abort()

    async def _send_all(self, request: Request) -> bool:
        """False if the server has answered or hung up first."""
        if not await self._send(start_of(request), request.timeout):
            return False
        if not request.upload:
            return True
        async for piece in request.upload:
            if not await self._send(chunk_of(piece), request.timeout):
                return False
        return await self._send(LAST_CHUNK, request.timeout)

    async def _send(self, data: bytes, timeout: float | None) -> bool:
        for first in range(0, len(data), _PIECE_BYTES):
            if first:  # A TLS transport learns of a lost socket only in the loop's next turns.
                await asyncio.sleep(0)
            while not (self._may_write or self._fault or self._replies.is_whole):
                await self._wait(timeout)
            if self._fault or self._replies.is_whole or self._transport.is_closing():
                return False
            self._transport.write(memoryview(data)[first : first + _PIECE_BYTES])
        return True

    async def _wait(self, seconds: float | None) -> None:
        """For bytes, room to write, or the connection's end."""
        self._news = news = self._loop.create_future()
        timer = None if seconds is None else self._loop.call_later(seconds, self._wake, False)
        try:
            if not await news:
                raise failure(TimeoutError())
        finally:
            if timer:
                timer.cancel()

    def _wake(self, in_time: bool = True) -> None:
        if self._news and not self._news.done():
            self._news.set_result(in_time)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.rest = Rest(transport.get_extra_info("socket"))
        # If the socket's end is read during a pause, uvloop drops what TLS has yet to decrypt.
        if limit_read_ahead := getattr(transport, "set_read_buffer_limits", None):
            limit_read_ahead(high=1, low=0)

    def data_received(self, data: bytes) -> None:
        if self.is_reusable:  # No call is in progress.
            self.close()
            return
        self._feed(data)
        if self._for_sink is not None and self._replies.status == 200 and not self._fault:
            self._for_sink += len(data)
            if self._for_sink >= _PIECE_BYTES and self._replies.pieces:
                self._transport.pause_reading()
        self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        if error is None:
            self._feed(b"")
        self._fault, self.is_reusable = self._fault or failure(error or EOFError()), False
        self._wake()

    def _feed(self, data: bytes) -> None:
        try:
            if not self._fault:
                self._replies.feed(data)
        except httpx.TransportError as error:
            self._fault = error

    def pause_writing(self) -> None:
        self._may_write = False

    def resume_writing(self) -> None:
        self._may_write = True
        self._wake()
