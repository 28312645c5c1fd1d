"""Snapshots, restores, and the operations that report on long work."""

from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Response

from app.api import schemas
from app.api.call import AdminCall, ReadCall
from app.api.openapi import ASYNCHRONOUS, ERRORS, IDEMPOTENCY_KEY, PREFER, takes
from app.api.routes.engines import described
from app.store import restore
from app.store.journal.replies import Reply
from app.store.pins import pin_snapshot, unpin_snapshot

router = APIRouter(prefix="/v1", tags=["snapshots"], responses=ERRORS)


@router.post(
    "/snapshots",
    status_code=201,
    response_model=schemas.Versioned,
    responses=ASYNCHRONOUS,
    openapi_extra=takes(None, None, IDEMPOTENCY_KEY, PREFER),
)
async def take_snapshot(call: AdminCall) -> Response:
    """Takes one now, and keeps it until it is deleted."""
    call.refuse_parameters()
    await call.refuse_body("A snapshot holds every engine, and stays until it is deleted.")
    idempotency = call.exchange.idempotency(b"")
    work = partial(pin_snapshot, call.context.store, idempotency=idempotency)
    return await call.operate(work, idempotency)


@router.get("/snapshots", response_model=schemas.Snapshots)
async def list_snapshots(call: ReadCall) -> Response:
    snapshots = [
        {
            "version": snapshot.version,
            "created_at": f"{datetime.fromtimestamp(snapshot.created_at, UTC):%FT%T.%f}Z",
            "bytes": snapshot.bytes,
            "pinned": bool(snapshot.pinned),
        }
        for snapshot in await call.in_thread(call.context.store.snapshots.listed)
    ]
    return call.respond(Reply(200, {"snapshots": snapshots}))


@router.post(
    "/engines/{new}/restore",
    status_code=201,
    response_model=schemas.Engine,
    responses=ASYNCHRONOUS,
    openapi_extra=takes(
        schemas.RestorePoint, {"engine": "recs", "version": 1}, IDEMPOTENCY_KEY, PREFER
    ),
)
async def restore_engine(
    call: AdminCall, new: Annotated[str, Path(openapi_examples={"old": {"value": "recs-old"}})]
) -> Response:
    """Makes a new engine from what another one was at a retained version."""
    call.refuse_parameters()
    body = await call.exchange.body()
    point, idempotency = call.decode(body, schemas.RestorePoint), call.exchange.idempotency(body)
    behind = await call.in_thread(partial(restore.engine_behind, call.context.store, point.engine))
    work = partial(
        restore.restore,
        call.context.store,
        name=new,
        source=point.engine,
        behind=behind,
        version=point.version,
        reply=described(201),
        idempotency=idempotency,
    )
    return await call.operate(work, idempotency)


@router.delete(
    "/snapshots/{version}",
    response_model=schemas.Versioned,
    openapi_extra=takes(None, None, IDEMPOTENCY_KEY),
)
async def delete_snapshot(
    call: AdminCall, version: Annotated[int, Path(ge=0, lt=2**63)]
) -> Response:
    """Deletes a snapshot that was taken on request."""
    call.refuse_parameters()
    await call.refuse_body("It deletes the whole snapshot.")
    store, idempotency = call.context.store, call.exchange.idempotency(b"")
    return call.respond(await call.in_thread(lambda: unpin_snapshot(store, version, idempotency)))


@router.get("/operations/{id}", response_model=schemas.Operation)
async def get_operation(call: ReadCall, id: str) -> Response:
    """How work that was sent with `Prefer: respond-async` is going."""
    operations = call.context.store.operations
    return call.respond(Reply(200, await call.in_thread(lambda: operations.describe(id))))
