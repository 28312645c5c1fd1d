"""A server's open connections: how many it may have, which goes first, and when to shed load."""

import asyncio
import heapq
import resource
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from app.api.flow.admission import Admission
from app.settings import FEWEST_CONNECTIONS
from tpu.errors import Overloaded, StartupError

if TYPE_CHECKING:
    from app.api.connections.connection import Connection

CROWDING = "crowding"
"""In a scope's `state`: the `Crowding` that the request met, or None."""

# For the event loop, the journal, snapshots, buckets and compiled programs.
_SPARE_FILES = 64
# Time for a caller to send its request, after connecting or after its last reply.
_GRACE_SECONDS = 0.1


class Crowding(Enum):
    BACKLOG = "Too many requests are waiting to be read. Retry shortly, or send fewer."
    """Small lookups are refused. All other work has the queue to bound it."""
    BUSY = "Nearly all connections are busy. Retry shortly, or raise --max-connections."
    """All that could keep a connection busy is refused."""

    def error(self) -> Overloaded:
        return Overloaded("queue_full", self.value)


def raise_file_limit() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def connections_that_fit(wanted: int) -> int:
    """Each may need a second descriptor, for the file of its import or export."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    taken = len(list(Path("/dev/fd").iterdir())) + _SPARE_FILES
    if limit < (needed := taken + 2 * FEWEST_CONNECTIONS):
        raise StartupError(
            f"The process may open {limit} files, and needs at least {needed}. Raise ulimit -n."
        )
    return min(wanted, (limit - taken) // 2)


class Crowd:
    def __init__(self, most: int, admission: Admission) -> None:
        self.most, self.admission = most, admission
        self.open: set[Connection] = set()
        """From the accept, so before any TLS handshake, until the descriptor is closed."""
        self.answering: set[object] = set()
        """Those with a request in flight, named as in `Admission.unsent`."""
        self.evicted = 0
        self.closed = False
        self.on_leave: Callable[[], None] = lambda: None
        # So many are never busy, which leaves a way in for probes.
        self._reserve = most // 8
        self.harmless = min(most - self._reserve, admission.most_requests)
        """With no more connections than this, `judge` would find nothing."""
        self._read_this_turn = 0
        self._last_turn_overflowed = False

    def leave(self, connection: "Connection") -> None:
        self.open.discard(connection)
        self.on_leave()

    def make_room(self, now: float) -> None:
        """Closes several of the idlest, so that a flood of callers does not cost a search each."""
        idle = (connection for connection in self.open if connection.is_idle())
        for connection in heapq.nsmallest(self._reserve, idle, attrgetter("idle_since")):
            if now - connection.idle_since > _GRACE_SECONDS:
                self.evicted += 1
                connection.shutdown()
            else:
                connection.retire(0)

    def judge(self) -> Crowding | None:
        """Call it for each request read while its connection has no other.

        A small lookup is answered as it is read, so its queue is what one turn of the event loop
        finds waiting. One long queue is a burst, or follows a pause. Two in a row are overload.
        """
        if not self._read_this_turn and not self._last_turn_overflowed:
            asyncio.get_running_loop().call_soon(self._end_turn)
        self._read_this_turn += 1
        if self._are_busy(self.most - self._reserve):
            return Crowding.BUSY
        if self._last_turn_overflowed and self._read_this_turn > self.admission.most_requests:
            return Crowding.BACKLOG
        return None

    def _are_busy(self, count: int) -> bool:
        unsent = self.admission.unsent.keys()
        spare = len(self.answering) + len(unsent) - count
        return spare >= 0 and len(unsent & self.answering) <= spare

    def _end_turn(self) -> None:
        self._last_turn_overflowed = self._read_this_turn > self.admission.most_requests
        self._read_this_turn = 0
        if self._last_turn_overflowed:
            asyncio.get_running_loop().call_soon(self._end_turn)
