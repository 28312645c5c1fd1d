"""A connection's transport as uvicorn and the shortcut write to it."""

import asyncio
from collections.abc import Sequence
from typing import TypeAlias

from uvicorn.protocols.http.flow_control import FlowControl

from app.api.flow.admission import Admission
from app.api.flow.held_replies import HeldReplies

Pieces: TypeAlias = Sequence[bytes | memoryview]

OUTBOX = "outbox"
"""Its key in a scope's `state`."""

# A larger reply goes out at once, while it is still in the CPU's cache.
_MOST_HELD_BYTES = 64 << 10


class Outbox:
    """Counts whatever the kernel does not take at once against admission, until it has."""

    def __init__(
        self,
        transport: asyncio.Transport,
        wire: asyncio.Transport,
        flow: FlowControl,
        admission: Admission,
        replies: HeldReplies,
    ) -> None:
        """`wire` is the TCP transport under `transport`, or without TLS the same."""
        self._transport, self._wire, self._flow = transport, wire, flow
        self._admission, self._replies = admission, replies
        self._loop = asyncio.get_running_loop()
        self.is_closing = wire.is_closing
        self.held: Pieces | None = None
        self._joined: list[bytes] | None = None
        # Writing is then paused exactly while a byte is left in this process.
        wire.set_write_buffer_limits(high=0)

    def join_next_two(self) -> None:
        """Sends a reply's head and body in one system call. A second costs as much as 100 keys."""
        self._joined = []

    def write(self, data: bytes) -> None:
        self.send_held()
        if self._joined is not None:
            self._joined.append(data)
            if len(self._joined) == 2:
                both, self._joined = self._joined, None
                self._send(both)
        elif data:
            self._send((data,))

    def write_soon(self, reply: Pieces) -> None:
        """A head and a body. Call `send_held` first."""
        if len(reply[1]) > _MOST_HELD_BYTES:
            self._send(reply)
        else:
            self.held = reply
            self._replies.hold(self._loop, self.send_held)

    def send_held(self) -> None:
        if self.held:
            reply, self.held = self.held, None
            self._send(reply)

    def emptied(self) -> None:
        """All has been sent, or never will be."""
        self._admission.release_unsent(self)

    def close(self) -> None:
        """Once all has been sent. TLS alone would wait on for the caller's own close."""
        self.send_held()
        self._transport.close()
        self._wire.close()

    def _send(self, pieces: Pieces) -> None:
        if not self.is_closing():
            self._transport.writelines(pieces)
            if self._flow.write_paused:
                self._admission.hold_unsent(self, sum(map(len, pieces)))
