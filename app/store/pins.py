"""Snapshots that a caller asks for, which stay until it deletes them."""

from app.store.database.interface import Sql
from app.store.journal.replies import Idempotency, Reply
from app.store.journal.snapshot_list import Snapshot
from app.store.operations import Task
from app.store.store import Store
from tpu.errors import Unavailable


def pin_snapshot(store: Store, task: Task, idempotency: Idempotency | None) -> Reply:
    def reply_for(snapshot: Snapshot) -> Reply:
        return Reply(201, {"version": snapshot.version})

    def record(sql: Sql, snapshot: Snapshot) -> None:
        if idempotency:
            if idempotency.recall(sql):
                raise Unavailable("behind", "Another attempt with this key has won. Retry.")
            idempotency.remember(sql, reply_for(snapshot))
        store.succeed(sql, task, reply_for(snapshot))

    try:
        take = store.snapshots.take
        return reply_for(take(pinned=True, progress=task.progress, with_commit=record))
    finally:
        store.upkeep.tidy_soon()


def unpin_snapshot(store: Store, version: int, idempotency: Idempotency | None) -> Reply:
    reply = Reply(200, {"version": version})
    with store.database.locked() as sql:
        if idempotency and (remembered := idempotency.recall(sql)):
            store.database.confirm(sql)
            return remembered
        store.snapshots.unpin(sql, version)
        if idempotency:
            idempotency.remember(sql, reply)
    store.upkeep.tidy_soon()
    return reply
