"""Reads an embedded journal through before it is trusted. Replay checks only the changes."""

from app.store.database.interface import Database, Sql
from app.store.errors import Damaged
from app.store.journal import snapshot_list
from app.store.journal.schema import statements
from app.store.journal.seals import unsealed
from tpu.errors import StartupError

_ROWS_AT_ONCE = 10_000


def check_journal(database: Database) -> None:
    try:
        with database.reading() as sql:
            stored = {text for (text,) in sql("SELECT sql FROM sqlite_master")}
            if not stored.issuperset(statements(database)):
                raise Damaged(database.location, "its schema is not the one that was written")
            database.check_structure(sql)
            _check_seals(sql)
    except Damaged as error:
        raise StartupError(
            f"{database.location} is damaged: {error.fault}. Its changes may be whole: try the "
            "repair in docs/durability.md. Or else put it back from a backup, or start a new data "
            "folder from a snapshot with `tpu-embed load-backup`."
        ) from error


def _check_seals(sql: Sql) -> None:
    snapshot_list.newest_first(sql)
    for row in sql("SELECT outcome, seal FROM operations"):
        unsealed(row, "operations")
    # There may be millions. The first page has no bound, since a damaged id may have any type.
    rows = sql("SELECT * FROM replies ORDER BY id LIMIT ?", _ROWS_AT_ONCE)
    while rows:
        for row in rows:
            unsealed(row, "replies")
        after = "SELECT * FROM replies WHERE id > ? ORDER BY id LIMIT ?"
        rows = sql(after, rows[-1][0], _ROWS_AT_ONCE)
