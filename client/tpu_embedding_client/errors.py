"""What a call can raise. An argument that cannot be sent is a `TypeError` or `ValueError`."""


class ClientError(Exception):
    """The root of the tree."""

    idempotency_key: str | None = None
    """Of a write. If its outcome is unknown, call again with this key."""


class ConnectionFailed(ClientError):
    """No whole reply came."""


class TimedOut(ConnectionFailed):
    """The server was silent for longer than the timeout."""


class Untrusted(ConnectionFailed):
    """The server's certificate is from an unknown authority, or for another name."""


class UnexpectedReply(ClientError):
    """What answered does not speak this API."""


class Refused(ClientError):
    """The server, or a proxy before it, answered with an error."""

    def __init__(
        self,
        message: str,
        code: str = "",
        field: str | None = None,
        status: int | None = None,
        retry_after_seconds: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        """Stable, for programs. Empty if the error is a proxy's."""
        self.field = field
        """The input to blame, where there is one."""
        self.status = status
        self.retry_after_seconds = retry_after_seconds


class Invalid(Refused):
    """400 or 422: the request breaks a rule."""


class Unauthenticated(Refused):
    """401: no valid key."""


class Forbidden(Refused):
    """403: the key's scope is too small."""


class NotFound(Refused):
    """404: no such engine, table, alias, snapshot or operation."""


class Conflict(Refused):
    """409: the request clashes with what exists."""


class TooLarge(Refused):
    """413: the request is past a limit."""


class Overloaded(Refused):
    """429: the server's queue is full."""


class Unavailable(Refused):
    """502, 503 or 504: it may succeed later."""


class NoRoom(Refused):
    """507: memory, `max_rows` or the disk is exhausted."""


class OperationFailed(Refused):
    """Work that was started with a `start_` method has failed. It has no status."""


BY_STATUS: dict[int, type[Refused]] = {
    400: Invalid,
    401: Unauthenticated,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    413: TooLarge,
    422: Invalid,
    429: Overloaded,
    502: Unavailable,
    503: Unavailable,
    504: Unavailable,
    507: NoRoom,
}
