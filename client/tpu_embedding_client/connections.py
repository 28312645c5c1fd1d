"""`Client`'s connections: one for each call in progress, kept for reuse.

httpx's own take several times as long over a small lookup as the server does. And threads that
share its pool can close each other's connections, and Ctrl-C can leave its lock held.
"""

import os
import socket
from collections import deque
from contextlib import suppress

from .steps import Address, Received, Send
from .wire import LAST_CHUNK, Replies, Rest, chunk_of, failure, start_of

_BUFFER_BYTES = 256 << 10


class Connections:
    """Reuses a connection only after a reply read to its end. `deque` makes it safe for threads."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._idle: deque[_Connection] = deque()
        self._pid = os.getpid()

    def exchange(self, send: Send) -> Received:
        connection = self._rested() or _Connection(self._address, send.request.timeout)
        try:
            received = connection.exchange(send)
        except BaseException:
            connection.close()
            raise
        if connection.is_reusable:
            connection.rest.begin()
            self._idle.append(connection)
        else:
            connection.close()
        return received

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _rested(self) -> "_Connection | None":
        if self._pid != os.getpid():
            # After a fork these sockets are the parent's too, and each would read the other's rows.
            self.close()
            self._pid = os.getpid()
        try:
            while not (connection := self._idle.pop()).rest.was_quiet():
                connection.close()
        except IndexError:
            return None
        return connection


class _Connection:
    def __init__(self, address: Address, timeout: float | None) -> None:
        try:
            self._socket = _connect(address, timeout)
        except (OSError, UnicodeError) as error:  # The second is for a name's empty label.
            raise failure(error) from error
        self._replies, self._buffer = Replies(), memoryview(bytearray(_BUFFER_BYTES))
        self.rest, self.is_reusable = Rest(self._socket), False

    def exchange(self, send: Send) -> Received:
        (request, sink), replies = send, self._replies
        self._wait_at_most(request.timeout)
        all_sent = self._send(start_of(request))
        if all_sent and request.upload:
            all_sent = all(map(self._send, map(chunk_of, request.upload))) and self._send(
                LAST_CHUNK
            )
        self._wait_at_most(request.reply_timeout)
        while not replies.is_whole:
            try:
                size = self._socket.recv_into(self._buffer)
            except OSError as error:
                raise failure(error) from error
            replies.feed(self._buffer[:size])
            if sink and replies.status == 200 and replies.pieces:
                sink(replies.headers, replies.take_body())
        self.is_reusable = all_sent and replies.keeps_alive
        return replies.take()

    def close(self) -> None:
        self._socket.close()

    def _wait_at_most(self, seconds: float | None) -> None:
        if seconds != self._socket.gettimeout():
            self._socket.settimeout(seconds)

    def _send(self, data: bytes) -> bool:
        """False if the server has hung up, perhaps after a refusal that can still be read."""
        left = memoryview(data)
        try:
            while left:  # `sendall` would time the whole, and not each wait.
                left = left[self._socket.send(left) :]
        except TimeoutError as error:
            raise failure(error) from error
        except OSError:
            return False
        return True


def _connect(address: Address, timeout: float | None) -> socket.socket:
    plain = socket.create_connection((address.host, address.port), timeout)
    try:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return (
            address.tls.wrap_socket(plain, server_hostname=address.host) if address.tls else plain
        )
    except BaseException:
        plain.close()
        raise
