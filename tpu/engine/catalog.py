"""Every engine and alias at one version, and the only code that alters them."""

import threading
from collections.abc import Callable
from contextlib import ExitStack

from tpu.engine.changes import Change, DeleteEngine, MoveAlias, WriteRows
from tpu.engine.pending import Pending
from tpu.engine.prepare import Prepared, prepare
from tpu.engine.state import EngineState
from tpu.errors import NotFound, Unavailable, quoted
from tpu.node import Node
from tpu.runtime.resource_manager import ResourceManager
from tpu.runtime.rwlock import ReadWriteLock

# The turnstile is only for fairness, and its holder may be waiting for a journal that is away.
_TURNSTILE_SECONDS = 5.0


class ApplyFailed(Exception):
    """A committed change is in memory in part. Only a restart helps."""


class Catalog:
    """One thread prepares and applies, and may read freely. Others hold `lock` or `paused`.

    Locks are taken in the order `search_turnstile`, `paused`, a table's scan gate, `lock`.
    """

    def __init__(self, node: Node) -> None:
        self.node = node
        self.version = 0
        self.schema_version = 0
        """Rises whenever a name may have come to mean other tables."""
        self.engines = ResourceManager[EngineState]()
        self.aliases: dict[str, str] = {}
        self.pending: Pending = {}
        """For the thread that prepares: the writes that will be applied before its next."""
        self.lock = ReadWriteLock()
        """Covers resolving names and keys, reading the version and issuing the gather."""
        self.paused = threading.RLock()
        """While it is held, no change is applied or half applied. Lookups go on."""
        self.search_turnstile = threading.RLock()
        """While it is held new searches wait, so that a run of changes waits for them once."""
        self.on_apply: Callable[[], None] = lambda: None
        self.closed: tuple[str, str] | None = None
        """The code and message with which reads are refused, if they are."""
        self.disowned: str | None = None
        """Set, with the reason, while its version is not one of the journal's."""

    def has_reached(self, version: int) -> bool:
        return version <= (0 if self.disowned else self.version)

    def check_open(self) -> None:
        if closed := self.closed:
            raise Unavailable(*closed)

    def close(self, code: str, message: str) -> None:
        self.closed = code, message

    def open(self) -> None:
        self.closed = None

    def engine_name(self, name: str) -> str:
        """The one that an alias stands for. Any other name stands for itself."""
        return self.aliases.get(name, name)

    def find(self, name: str) -> EngineState | None:
        """By name or alias. The state is borrowed: `retain` it to use it beyond the lock."""
        self.check_open()
        return self.engines.peek(self.engine_name(name))

    def resolve(self, name: str, field: str | None = None) -> EngineState:
        engine = self.find(name)
        if engine is None:
            message = f"There is no engine or alias {quoted(name)}. GET /v1/engines lists them."
            raise NotFound("engine_not_found", message, field)
        return engine

    def retain_for_scan(self, name: str) -> EngineState:
        """For a search or a sample, whose caller holds no lock and releases the state."""
        if self.search_turnstile.acquire(timeout=_TURNSTILE_SECONDS):
            self.search_turnstile.release()
        with self.lock.reading():
            return self.resolve(name).retain()

    def states(self) -> list[EngineState]:
        return [state for name in self.engines.names() if (state := self.engines.peek(name))]

    def prepare(self, change: Change, *, replayed: bool = False) -> Prepared:
        current = None if isinstance(change, MoveAlias) else self.engines.peek(change.engine)
        return prepare(change, current, self.node, self.pending, replayed=replayed)

    def apply(self, prepared: Prepared, version: int, patience: float | None = None) -> None:
        """Allocates nothing. A failure leaves the catalog closed.

        If a search outlasts `patience`, this raises `StillRead` and has altered nothing.
        """
        change = prepared.change
        with ExitStack() as held:
            # Freeing a replaced engine takes time, so it waits until the locks are gone.
            if not isinstance(change, MoveAlias) and (old := self.engines.look_up(change.engine)):
                held.enter_context(old)
            held.enter_context(self.paused)
            for write in prepared.writes:
                held.enter_context(write.table.store.scan_gate.writing(patience))
            try:
                for write in prepared.writes:
                    write.hand_old_rows_to_copies()
                held.enter_context(self.lock.writing())
                self._alter(prepared, version)
            except BaseException as error:
                self.close("failed", f"Version {version} could not be applied ({error!r}).")
                raise ApplyFailed(version) from error
        self.on_apply()

    def clear(self) -> None:
        """Releases every engine. Close the catalog first, if it has readers."""
        with ExitStack() as held:
            for state in self.states():
                held.enter_context(state.retain())
            with self.paused, self.lock.writing():
                for name in self.engines.names():
                    self.engines.delete(name)
                self.aliases, self.version = {}, 0
                self.schema_version += 1

    def _alter(self, prepared: Prepared, version: int) -> None:
        change = prepared.change
        if prepared.replacement or not isinstance(change, WriteRows):
            self.schema_version += 1
        for write in prepared.writes:
            write.apply()
        if prepared.replacement:
            self.engines.create(prepared.replacement.name, prepared.replacement)
        if isinstance(change, MoveAlias):
            if change.engine is None:
                del self.aliases[change.alias]
            else:
                self.aliases[change.alias] = change.engine
        elif isinstance(change, DeleteEngine):
            self.engines.delete(change.engine)
        elif engine := self.engines.peek(change.engine):
            engine.version = version
        self.version = version
