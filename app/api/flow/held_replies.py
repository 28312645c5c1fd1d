"""Lets a run of small lookups be answered before any of their replies is written.

Taking turns between Python and the kernel's TCP code leaves the CPU cold for both.
"""

import asyncio
from collections.abc import Callable

# Holding hundreds of replies lowers the rate by a third, and the first waits for the last.
_MOST_REPLIES = 32


class HeldReplies:
    """Shared by the connections of one event loop."""

    def __init__(self) -> None:
        self._sends: list[Callable[[], None]] = []

    def hold(self, loop: asyncio.AbstractEventLoop, send: Callable[[], None]) -> None:
        """Calls `send`, which may not raise, once the run is full or no connection is ready."""
        self._sends.append(send)
        if len(self._sends) == 1:
            loop.call_soon(self._send_all)
        elif len(self._sends) == _MOST_REPLIES:
            self._send_all()

    def _send_all(self) -> None:
        sends, self._sends = self._sends, []
        for send in sends:
            send()
