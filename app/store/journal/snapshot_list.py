"""The published snapshots, as the journal's database lists them, and which of them are kept."""

from typing import NamedTuple

from app.store.database.interface import Sql
from app.store.journal.seals import sealed, unsealed

NEWEST_KEPT = 2


class Snapshot(NamedTuple):
    folder: str
    version: int
    created_at: float
    current_at: float
    """When it was last known to hold every change. Its age counts from then."""
    bytes: int
    pinned: int
    damaged: int = 0


def newest_first(sql: Sql) -> list[Snapshot]:
    rows = sql("SELECT * FROM snapshots ORDER BY version DESC, created_at DESC")
    return [Snapshot(*unsealed(row, "snapshots", row[0])) for row in rows]


def automatic(snapshots: list[Snapshot]) -> list[Snapshot]:
    """A damaged one does not count, so retention keeps an older one in its place."""
    return [one for one in snapshots if not one.pinned and not one.damaged]


def ways_back(snapshots: list[Snapshot], interval: float, now: float) -> list[Snapshot]:
    """The first of each interval, until it is two intervals old."""
    firsts = {one.current_at // interval: one for one in automatic(snapshots)}
    return [one for one in firsts.values() if abs(now - one.current_at) < 2 * interval]


def publish(sql: Sql, snapshot: Snapshot) -> None:
    """In place of any row for the same folder."""
    withdraw(sql, snapshot)
    sql("INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *sealed(*snapshot))


def mark_damaged(sql: Sql, snapshot: Snapshot) -> None:
    for listed in newest_first(sql):
        if listed.folder == snapshot.folder:
            publish(sql, listed._replace(damaged=1))


def withdraw(sql: Sql, snapshot: Snapshot) -> None:
    sql("DELETE FROM snapshots WHERE folder = ?", snapshot.folder)
