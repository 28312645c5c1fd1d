"""What a route hands to the writer."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from app.store.database.interface import Sql
from app.store.encoding.records import Saved
from app.store.journal.replies import Idempotency, Reply
from tpu.engine.changes import Change
from tpu.engine.state import EngineState


class Outcome(NamedTuple):
    version: int
    engine: EngineState | None
    """The engine's new state, where the change makes one."""


class Plan(NamedTuple):
    change: Change | None
    reply: Callable[[Outcome], Reply]
    saved: Saved | None = None


@dataclass(frozen=True)
class Write:
    plan: Callable[[], Plan]
    idempotency: Idempotency | None = None
    with_commit: Callable[[Sql, Reply], None] = lambda sql, reply: None
    """Runs in the write's transaction, and may raise to stop it."""
    shares: bool = False
    """Its plan only writes rows, heeds `Catalog.pending`, and may be made twice."""
    done: Future[Reply] = field(default_factory=Future)
