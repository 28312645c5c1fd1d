"""The one table from errors to statuses, and the body that every error has."""

from typing import NamedTuple

import orjson

from tpu.errors import (
    Conflict,
    EmbeddingError,
    Invalid,
    NoRoom,
    NotFound,
    Overloaded,
    TooLarge,
    Unavailable,
)


class Undecodable(EmbeddingError):
    """The body is not JSON, or not MessagePack."""


class Unauthenticated(EmbeddingError):
    """No valid key came with the request."""


class Forbidden(EmbeddingError):
    """The key's scope is too small, or the request came from another site's page."""


class WrongMethod(EmbeddingError):
    """The path exists, but not with this method."""

    def __init__(self, allowed: list[str], message: str) -> None:
        super().__init__("method_not_allowed", message)
        self.allowed = allowed


class UnreadEncoding(EmbeddingError):
    """The body is compressed in a way that this route does not read."""


class TooSlow(EmbeddingError):
    """The body did not arrive in time."""


class HeadTooLarge(EmbeddingError):
    """The request line and headers do not end."""


STATUSES: dict[type[EmbeddingError], int] = {
    Undecodable: 400,
    Unauthenticated: 401,
    Forbidden: 403,
    NotFound: 404,
    WrongMethod: 405,
    TooSlow: 408,
    Conflict: 409,
    TooLarge: 413,
    UnreadEncoding: 415,
    Invalid: 422,
    Overloaded: 429,
    HeadTooLarge: 431,
    EmbeddingError: 500,
    Unavailable: 503,
    NoRoom: 507,
}
_HEADERS = {
    401: [(b"www-authenticate", b"Bearer")],
    408: [(b"connection", b"close")],
    429: [(b"retry-after", b"1")],
    431: [(b"connection", b"close")],
    503: [(b"retry-after", b"1")],
}
_MOST_CHARACTERS = 2000


class Refusal(NamedTuple):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes

    def header_lines(self) -> bytes:
        return b"".join(b"%b: %b\r\n" % header for header in self.headers)


def refusal(error: EmbeddingError, path: str) -> Refusal:
    status = next(STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES)
    described = {"code": error.code, "message": _printable(error.message)}
    if error.field is not None:
        described["field"] = _printable(error.field)
    # The Open Inference Protocol's error is a bare string.
    body = orjson.dumps({"error": described["message"] if path.startswith("/v2") else described})
    headers = [(b"content-type", b"application/json"), *_HEADERS.get(status, ())]
    if isinstance(error, WrongMethod):
        headers.append((b"allow", ", ".join(error.allowed).encode()))
    return Refusal(status, headers, body)


def _printable(text: str) -> str:
    return text[:_MOST_CHARACTERS].encode(errors="backslashreplace").decode()
