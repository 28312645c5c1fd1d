"""Replies to writes, remembered by idempotency key in the transaction that made the write.

A row's id starts with the hour of its write. So the rows that expire together lie together, and
forgetting a thousand rewrites a few pages, not a thousand.
"""

import time
from typing import Any, NamedTuple

import msgspec

from app.store.database.interface import Sql
from app.store.journal.seals import sealed, unsealed
from tpu.errors import Invalid

REMEMBERED_SECONDS = 3600
_CLOCKS_DIFFER_SECONDS = 300
_ROWS_AT_ONCE = 1000
# A row whose id is damaged stays in its place, so a search for that id ends beside it.
_EITHER_SIDE = (
    "SELECT * FROM (SELECT * FROM replies WHERE id >= ? ORDER BY id LIMIT 1) AS above UNION ALL "
    "SELECT * FROM (SELECT * FROM replies WHERE id < ? ORDER BY id DESC LIMIT 1) AS below"
)


class Reply(NamedTuple):
    status: int
    body: dict[str, Any]


class Idempotency(NamedTuple):
    id: str
    """A digest of the key and the path."""
    request: str
    """A digest of the rest of the request."""

    def recall(self, sql: Sql) -> Reply | None:
        now = time.time()
        oldest = now - REMEMBERED_SECONDS
        ids = [
            self._id_in(h) for h in range(_hour(oldest), _hour(now + _CLOCKS_DIFFER_SECONDS) + 1)
        ]
        query = " UNION ALL ".join([_EITHER_SIDE] * len(ids))
        for row in sql(query, *(one for one in ids for _side in range(2))):
            found, request, created_at, reply = unsealed(row, "replies")
            if found not in ids or created_at < oldest:
                continue
            if request != self.request:
                raise Invalid(
                    "idempotency_key_reused",
                    "This Idempotency-Key was used for a different request to this path within "
                    "the hour. Give each write a key of its own.",
                    "Idempotency-Key",
                )
            return msgspec.msgpack.decode(reply, type=Reply)
        return None

    def remember(self, sql: Sql, reply: Reply, now: float | None = None) -> None:
        """After `recall` has found nothing, in the same transaction."""
        now = now or time.time()
        row = sealed(self._id_in(_hour(now)), self.request, now, msgspec.msgpack.encode(reply))
        sql("INSERT INTO replies VALUES (?, ?, ?, ?, ?)", *row)

    def _id_in(self, hour: int) -> bytes:
        return hour.to_bytes(4) + self.id[:32].encode()


def forget_some(sql: Sql) -> bool:
    """True while there may be more to forget."""
    forgotten = sql(
        "DELETE FROM replies WHERE id IN (SELECT id FROM replies WHERE id < ? ORDER BY id LIMIT ?) "
        "RETURNING 1",
        _hour(time.time() - REMEMBERED_SECONDS - _CLOCKS_DIFFER_SECONDS).to_bytes(4),
        _ROWS_AT_ONCE,
    )
    return len(forgotten) == _ROWS_AT_ONCE


def _hour(seconds: float) -> int:
    return int(seconds // REMEMBERED_SECONDS)
