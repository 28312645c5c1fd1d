"""Accepts connections while there is room for them. The rest wait in the kernel's backlog.

The event loop's own listener cannot be paused, takes only one connection in each turn, and hides
those that are in their TLS handshake.
"""

import asyncio
import math
import socket
import time
from collections.abc import Callable
from ssl import SSLContext

from uvloop.loop import SSLProtocol  # type: ignore[attr-defined]

from app.api.connections.connection import Connection
from app.api.flow.crowd import Crowd

# A turn is long under load, and a probe may be behind hundreds of new connections.
_ACCEPTS_PER_TURN = 128
_RETRY_SECONDS = 0.05
_MOST_MILLISECONDS = 2**31 - 1


class _Tls(SSLProtocol):  # type: ignore[misc]
    """Shows a connection its TCP transport, and leaves all unsent bytes in that one buffer."""

    def __init__(self, connection: Connection, context: SSLContext, seconds: float) -> None:
        timeouts = {"ssl_handshake_timeout": seconds, "ssl_shutdown_timeout": math.inf}
        super().__init__(connection.loop, connection, context, None, server_side=True, **timeouts)
        self._connection = connection

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        self._connection.accepted(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._connection.crowd.leave(self._connection)
        # Or the two, and a buffer of 256 KiB, would wait for a collection.
        del self._connection

    def pause_writing(self) -> None:
        if self._connection.flow:
            self._connection.pause_writing()

    def resume_writing(self) -> None:
        if self._connection.flow:
            self._connection.resume_writing()


class Listener:
    """Stands in for an `asyncio.Server`."""

    def __init__(
        self,
        sockets: list[socket.socket],
        crowd: Crowd,
        connect: Callable[[], Connection],
        tls: SSLContext | None,
        *,
        stall_seconds: float,
        closing_seconds: float,
    ) -> None:
        """`closing_seconds` after `close`, it drops the connections that are left."""
        self._sockets, self._crowd, self._connect, self._tls = sockets, crowd, connect, tls
        self._stall_seconds, self._closing_seconds = stall_seconds, closing_seconds
        self._loop = asyncio.get_running_loop()
        self._opening: set[asyncio.Task[None]] = set()
        self._paused: asyncio.TimerHandle | None = None
        crowd.on_leave = self._resume
        for listening in sockets:
            listening.setblocking(False)
            if hasattr(socket, "TCP_USER_TIMEOUT"):
                # Connections inherit it. Only the kernel can tell a slow reader from a stalled one.
                milliseconds = math.ceil(min(1000 * stall_seconds, _MOST_MILLISECONDS))
                listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        self._listen()

    def close(self) -> None:
        self._crowd.closed = True
        while self._sockets:
            with self._sockets.pop() as listening:
                self._loop.remove_reader(listening.fileno())
        for connection in self._crowd.open:
            if connection.is_idle():
                connection.shutdown()
        self._loop.call_later(self._closing_seconds, self._drop_all)

    async def wait_closed(self) -> None:
        pass

    def _listen(self) -> None:
        for listening in self._sockets:
            self._loop.add_reader(listening.fileno(), self._accept, listening)

    def _accept(self, listening: socket.socket) -> None:
        crowd = self._crowd
        room = crowd.most - len(crowd.open)
        if not room:
            self._pause()
        for _ in range(min(room, _ACCEPTS_PER_TURN)):
            try:
                accepted = listening.accept()[0]
            except (BlockingIOError, ConnectionError):
                return
            except OSError:
                # Something else has used up the descriptors.
                self._pause()
                return
            connection = self._connect()
            crowd.open.add(connection)
            opening = self._loop.create_task(self._open(accepted, connection))
            self._opening.add(opening)
            opening.add_done_callback(self._opening.discard)

    async def _open(self, accepted: socket.socket, connection: Connection) -> None:
        protocol = _Tls(connection, self._tls, self._stall_seconds) if self._tls else connection
        try:
            await self._loop.connect_accepted_socket(lambda: protocol, accepted)
        except OSError:
            accepted.close()
            self._crowd.leave(connection)

    def _pause(self) -> None:
        if not self._paused:
            for listening in self._sockets:
                self._loop.remove_reader(listening.fileno())
            self._paused = self._loop.call_later(_RETRY_SECONDS, self._resume)
            # After this turn's reads, so that a connection whose request has come is not idle.
            self._loop.call_soon(self._crowd.make_room, time.monotonic())

    def _resume(self) -> None:
        if self._paused:
            self._paused.cancel()
            self._paused = None
            self._listen()

    def _drop_all(self) -> None:
        for connection in self._crowd.open:
            if connection.wire:
                connection.wire.abort()
