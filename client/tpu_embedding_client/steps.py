"""How one body of code serves both clients.

A method is a generator that does no waiting of its own. It yields a step, and is sent the step's
result or thrown its error. `Client` takes each step by blocking, and `AsyncClient` by awaiting.
"""

from collections.abc import Callable, Coroutine, Generator
from functools import wraps
from types import MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    NamedTuple,
    ParamSpec,
    TypeAlias,
    TypeVar,
    overload,
)

if TYPE_CHECKING:
    from .clients import AsyncClient, Client
    from .files import Upload

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Received(NamedTuple):
    status: int
    head: list[bytes]
    """Its lines, after those of any interim reply. Most calls never read them."""
    body: bytes

    def header(self, name: str) -> str:
        """By its name in lower case. Empty if there is none."""
        for line in reversed(self.head):
            if line.startswith(b"HTTP/"):
                break
            found, _, value = line.decode("latin-1").partition(":")
            if found.lower() == name:
                return value.strip()
        return ""


class Request(NamedTuple):
    """Gives a `Received`, or throws `ConnectionFailed`."""

    verb: str
    url: str
    headers: list[str]
    content: bytes
    upload: "Upload | None"
    """In place of `content`."""
    timeout: float | None
    """For a connection, and for each wait to send."""
    reply_timeout: float | None
    sink: Callable[[Received], None] | None = None
    """Takes the body of a 200 piece by piece, and may block."""


class Sleep(NamedTuple):
    seconds: float


class Block(NamedTuple):
    """Work on a disk, which an event loop hands to a thread."""

    work: Callable[[], object]


Step: TypeAlias = Request | Sleep | Block
Steps: TypeAlias = Generator[Step, Any, Result]


class method(Generic[Arguments, Result]):
    """Makes a generator a plain method of `Client`, and a coroutine method of `AsyncClient`."""

    def __init__(self, steps: Callable[Concatenate[Any, Arguments], Steps[Result]]) -> None:
        self.steps = steps

        @wraps(steps)
        def blocking(client: "Client", /, *args: Any, **kwargs: Any) -> Result:
            return client._run(steps(client, *args, **kwargs))

        @wraps(steps)
        async def awaiting(client: "AsyncClient", /, *args: Any, **kwargs: Any) -> Result:
            return await client._run(steps(client, *args, **kwargs))

        self._forms: dict[bool, Callable[..., Any]] = {False: blocking, True: awaiting}

    @overload
    def __get__(self, client: "Client", owner: type) -> Callable[Arguments, Result]: ...

    @overload
    def __get__(
        self, client: "AsyncClient", owner: type
    ) -> Callable[Arguments, Coroutine[Any, Any, Result]]: ...

    @overload
    def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...

    def __get__(self, client: object, owner: type) -> Any:
        form = self._forms[hasattr(owner, "__aenter__")]
        return form if client is None else MethodType(form, client)
