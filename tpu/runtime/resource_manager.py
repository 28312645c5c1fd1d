"""Named, reference-counted states. Table memory is freed only when a count here reaches zero."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, Self, TypeVar


class Resource(ABC):
    """Starts with one reference, its maker's. `with resource:` gives one up at the end."""

    def __init__(self) -> None:
        self.references = 1
        self._counting = threading.Lock()

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def _free(self) -> None: ...

    def retain(self) -> Self:
        """For a caller that already holds a reference."""
        with self._counting:
            self.references += 1
        return self

    def release(self) -> None:
        with self._counting:
            self.references -= 1
            if self.references:
                return
        self._free()

    @contextmanager
    def released_on_error(self) -> Iterator[Self]:
        """For finishing a resource that has just been made."""
        try:
            yield self
        except BaseException:
            self.release()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class ResourceStatus(NamedTuple):
    name: str
    references: int
    bytes: int


State = TypeVar("State", bound=Resource)


class ResourceManager(Generic[State]):
    """Holds one reference to each named state. An unnamed one lives until its last holder ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._named: dict[str, State] = {}
        self._unnamed: list[tuple[str, State]] = []

    def create(self, name: str, state: State) -> None:
        """Takes over the caller's reference, and replaces any state of that name."""
        self._replace(name, state)

    def delete(self, name: str) -> None:
        self._replace(name, None)

    def look_up(self, name: str) -> State | None:
        """A new reference, which the caller releases."""
        with self._lock:
            state = self._named.get(name)
            return state and state.retain()

    def peek(self, name: str) -> State | None:
        """No reference: for a caller that otherwise knows that the state will not be deleted."""
        return self._named.get(name)

    def names(self) -> list[str]:
        with self._lock:
            return sorted(self._named)

    def statuses(self) -> list[ResourceStatus]:
        """Every state that holds memory, those that only readers keep alive too."""
        with self._lock:
            states = [*sorted(self._named.items()), *self._unnamed]
        return [ResourceStatus(n, s.references, s.nbytes) for n, s in states if s.references]

    def debug_string(self) -> str:
        lines = (f"{n}: {count} reference(s), {size:,} bytes" for n, count, size in self.statuses())
        return "; ".join(lines) or "no resources"

    def _replace(self, name: str, state: State | None) -> None:
        with self._lock:
            old = self._named.get(name)
            if state is None:
                del self._named[name]
            else:
                self._named[name] = state
            self._unnamed = [entry for entry in self._unnamed if entry[1].references]
            if old is not None:
                self._unnamed.append((f"{name} (retired)", old))
        if old is not None:
            old.release()
