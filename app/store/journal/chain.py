"""The numbered changes, each chained to its parent by a checksum."""

from typing import NamedTuple

import xxhash

from app.store.database.interface import Database, Sql
from app.store.errors import Damaged

PAGE_BYTES = 32 << 20
_PAGE_CHANGES = 256
_DELETED_AT_ONCE_BYTES = 2 << 20
_POSITION = "version, checksum, total_bytes, era"


class Position(NamedTuple):
    version: int
    checksum: str
    """Covers this change and all before it, so equal checksums mean equal histories."""
    total_bytes: int
    """Of all changes so far, with the files that they name."""
    era: int = 0
    """That of the database when it took this change."""

    def checksum_after(self, body: bytes | memoryview) -> str:
        digest = xxhash.xxh3_128(f"{self.checksum} {self.version + 1} ".encode())
        digest.update(body)
        return digest.hexdigest()


class Entry(NamedTuple):
    position: Position
    body: bytes


class OffTheJournal(Exception):
    """The journal no longer holds this position: it was collected, or the history has forked."""


class Journal:
    def __init__(self, database: Database) -> None:
        self.database = database

    def head(self, sql: Sql) -> Position:
        return self._end(sql, "DESC")

    def floor(self, sql: Sql) -> Position:
        """The oldest position from which the journal can be replayed."""
        return self._end(sql, "ASC")

    def position(self, sql: Sql, version: int) -> Position | None:
        rows = sql(f"SELECT {_POSITION} FROM changes WHERE version = ?", version)
        return Position(*rows[0]) if rows else None

    def descends_from(self, sql: Sql, position: Position) -> bool:
        """Whether the position is in this journal's history, collected or not."""
        if found := self.position(sql, position.version):
            return found == position
        if position.version >= self.floor(sql).version:
            return False
        ended_later = "SELECT 1 FROM eras WHERE era = ? AND last_version >= ?"
        return position.era == self.head(sql).era or bool(
            sql(ended_later, position.era, position.version)
        )

    def append(
        self,
        sql: Sql,
        head: Position,
        body: bytes | memoryview,
        folder: str | None = None,
        file_bytes: int = 0,
    ) -> Position:
        """`folder` is kept from collection for as long as this change is."""
        total_bytes = head.total_bytes + len(body) + file_bytes
        era = self.database.era(sql)
        if era != head.era:
            sql("INSERT INTO eras VALUES (?, ?)", head.era, head.version)
        position = Position(head.version + 1, head.checksum_after(body), total_bytes, era)
        self.database.insert_change(sql, (*position, folder), body)
        self.database.before_commit(sql, position.version)
        return position

    def page_after(self, sql: Sql, position: Position) -> list[Entry]:
        """The next few changes, verified. Call it only where the head is elsewhere."""
        rows = sql(
            f"SELECT {_POSITION}, body FROM changes "
            "WHERE version > ? AND version <= ? AND (version = ? OR total_bytes <= ?) "
            "ORDER BY version",
            position.version,
            position.version + _PAGE_CHANGES,
            position.version + 1,
            position.total_bytes + PAGE_BYTES,
        )
        entries = []
        for version, checksum, total_bytes, era, body in rows:
            follows = version == position.version + 1 and isinstance(body, bytes)
            if not follows or checksum != position.checksum_after(body):
                break
            position = Position(version, checksum, total_bytes, era)
            entries.append(Entry(position, body))
        if entries:
            return entries
        if self.position(sql, position.version) != position:
            raise OffTheJournal
        fault = f"change {position.version + 1} is missing or fails its checksum"
        raise Damaged(self.database.location, fault)

    def named_folders(self, sql: Sql) -> set[str]:
        return {row[0] for row in sql("SELECT folder FROM changes WHERE folder IS NOT NULL")}

    def named_among(self, sql: Sql, folders: set[str]) -> set[str]:
        """Those that a change names in its column or in its body. This reads no index."""
        rows = sql(
            "SELECT DISTINCT folder, CASE WHEN folder IS NOT NULL THEN body END FROM changes"
        )
        return {
            folder
            for folder in folders
            for named, body in rows
            if folder == named or (isinstance(body, bytes) and folder.encode() in body)
        }

    def named_bytes(self, sql: Sql) -> int:
        """Of the files that the changes name."""
        ((nbytes,),) = sql(
            "SELECT MAX(total_bytes) - MIN(total_bytes) - COALESCE(SUM(length(body)), 0) "
            "FROM changes"
        )
        return int(nbytes)

    def largest_change(self, sql: Sql) -> int:
        nbytes: int = sql("SELECT COALESCE(MAX(length(body)), 0) FROM changes")[0][0]
        return nbytes

    def truncate(self, version: int) -> bool:
        """Makes `version` the floor, in steps that hold no write up. True if anything went."""
        moved = False
        while True:
            with self.database.locked() as sql:
                floor = self.floor(sql)
                if floor.version >= version:
                    return moved
                ((step,),) = sql(
                    "SELECT MAX(version) FROM changes WHERE version <= ? "
                    "AND (version <= ? OR total_bytes <= ?)",
                    min(version, floor.version + 16 * _PAGE_CHANGES),
                    floor.version + 1,
                    floor.total_bytes + _DELETED_AT_ONCE_BYTES,
                )
                sql("DELETE FROM changes WHERE version < ?", step)
                sql("UPDATE changes SET folder = NULL, body = NULL WHERE version = ?", step)
            moved = True

    def _end(self, sql: Sql, order: str) -> Position:
        rows = sql(f"SELECT {_POSITION} FROM changes ORDER BY version {order} LIMIT 1")
        if not rows or not isinstance(rows[0][0], int):
            raise Damaged(self.database.location, "it holds no version at all")
        return Position(*rows[0])
