"""Bounds the requests that wait or run, by number and bytes. Other threads may only `check`."""

from tpu.errors import Overloaded

# No reply this small is refused because of other callers' running work.
_SMALL_REPLY_BYTES = 64 << 10


class Admission:
    def __init__(self, most_requests: int, most_bytes: int) -> None:
        self.requests = 0
        self.nbytes = 0
        self.most_requests, self._most_bytes = most_requests, most_bytes
        self.unsent: dict[object, int] = {}
        """The part of `nbytes` that is written and has not left the process, by connection."""
        self._unsent_bytes = 0

    def enter(self) -> None:
        if self.requests >= self.most_requests:
            message = f"{self.requests:,} requests are in the queue. Retry shortly, or send fewer."
            raise Overloaded("queue_full", message)
        self.requests += 1

    def check(self, nbytes: int, held: int) -> None:
        """A request that has the queue to itself may take more than the limit."""
        if self.nbytes + nbytes > self._most_bytes and self.nbytes > held:
            message = f"Requests of {self.nbytes:,} bytes are in the queue. Retry shortly."
            raise Overloaded("queue_full", message)

    def room_at_once(self) -> int:
        """While `nbytes` is not 0: for a reply that takes no place here, and may go unread."""
        room = self._most_bytes - self.nbytes
        return room if self._unsent_bytes > self._most_bytes else max(room, _SMALL_REPLY_BYTES)

    def check_at_once(self, nbytes: int) -> None:
        if nbytes > self.room_at_once():
            self.check(nbytes, 0)

    def charge(self, nbytes: int, held: int) -> None:
        self.check(nbytes, held)
        self.nbytes += nbytes

    def leave(self, held: int) -> None:
        self.requests -= 1
        self.nbytes -= held

    def hold_unsent(self, connection: object, nbytes: int) -> None:
        self.unsent[connection] = self.unsent.get(connection, 0) + nbytes
        self._unsent_bytes += nbytes
        self.nbytes += nbytes

    def release_unsent(self, connection: object) -> None:
        nbytes = self.unsent.pop(connection, 0)
        self._unsent_bytes -= nbytes
        self.nbytes -= nbytes
