"""Engines and their tables."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Path, Response

from app.api import schemas
from app.api.bodies.excess import too_many_features
from app.api.call import AdminCall, ReadCall
from app.api.openapi import ERRORS, IDEMPOTENCY_KEY, takes
from app.store.journal.replies import Reply
from app.store.writing.plan import Outcome, Plan
from app.validation import validated
from tpu.engine import plan_names
from tpu.engine.changes import EditTables
from tpu.engine.spec import TableSpec
from tpu.engine.state import EngineState

router = APIRouter(prefix="/v1/engines", tags=["engines"], responses=ERRORS)

EngineName = Annotated[str, Path(openapi_examples={"recs": {"value": "recs"}})]
TableName = Annotated[str, Path(openapi_examples={"tags": {"value": "tags"}})]

_ADAGRAD = {"type": "adagrad", "learning_rate": 0.1}
_TABLES = {
    "users": {"dim": 2, "key": "string", "optimizer": _ADAGRAD},
    "items": {"dim": 2, "optimizer": _ADAGRAD},
}
_EXISTS: dict[int | str, dict[str, Any]] = {
    200: {"model": schemas.Engine, "description": "It was already so."}
}


def describe(engine: EngineState) -> dict[str, Any]:
    tables = {
        name: {
            "spec": table.spec.model_dump(),
            "rows": table.index.count,
            "bytes": table.index.count * table.row_bytes,
            "placement": table.executor.placement,
        }
        for name, table in engine.tables.items()
    }
    return {"name": engine.name, "version": engine.version, "label": engine.label, "tables": tables}


def described(status: int) -> Callable[[Outcome], Reply]:
    def reply(outcome: Outcome) -> Reply:
        assert outcome.engine
        return Reply(status, describe(outcome.engine))

    return reply


def _edit(change: EditTables | None, engine: EngineState | None, status: int) -> Plan:
    if change is None:
        assert engine
        return Plan(None, lambda _: Reply(200, describe(engine)))
    return Plan(change, described(status))


@router.put(
    "/{engine}",
    status_code=201,
    response_model=schemas.Engine,
    responses=_EXISTS,
    openapi_extra=takes(schemas.EngineSpec, {"tables": _TABLES}, IDEMPOTENCY_KEY),
)
async def create_engine(call: AdminCall, engine: EngineName) -> Response:
    """The same spec again is 200 and no change. Another is 409."""
    body, catalog = await call.exchange.body(), call.context.catalog
    tables = call.decode(body, schemas.EngineSpec).tables
    if len(tables) > call.context.settings.max_features:
        raise too_many_features(call.context.settings.max_features)
    return await call.write(
        lambda: _edit(plan_names.create_engine(catalog, engine, tables), catalog.find(engine), 201),
        body,
    )


@router.get("", response_model=schemas.Engines)
async def list_engines(call: ReadCall) -> Response:
    catalog = call.context.catalog

    def look() -> dict[str, Any]:
        engines = [describe(engine) for engine in catalog.states()]
        return {"version": catalog.version, "engines": engines, "aliases": dict(catalog.aliases)}

    return call.respond(Reply(200, await call.read(look)))


@router.get("/{engine}", response_model=schemas.Engine)
async def get_engine(call: ReadCall, engine: EngineName) -> Response:
    catalog = call.context.catalog
    return call.respond(Reply(200, await call.read(lambda: describe(catalog.resolve(engine)))))


@router.put(
    "/{engine}/tables/{table}",
    status_code=201,
    response_model=schemas.Engine,
    responses=_EXISTS,
    openapi_extra=takes(TableSpec, {"dim": 2, "key": "string"}, IDEMPOTENCY_KEY),
)
async def add_table(call: AdminCall, engine: EngineName, table: TableName) -> Response:
    """The same spec again is 200 and no change. Another is 409."""
    body = await call.exchange.body()
    spec = call.decode(body, TableSpec)

    def plan() -> Plan:
        state = call.context.catalog.resolve(engine)
        return _edit(plan_names.add_table(state, table, spec), state, 201)

    return await call.write(plan, body)


@router.patch(
    "/{engine}/tables/{table}",
    response_model=schemas.Engine,
    openapi_extra=takes(schemas.TablePatch, {"max_rows": 1000}, IDEMPOTENCY_KEY),
)
async def patch_table(call: AdminCall, engine: EngineName, table: TableName) -> Response:
    """Changes how a table trains or is bounded."""
    body = await call.exchange.body()
    patch = call.decode(body, schemas.TablePatch)
    changed = {name: getattr(patch, name) for name in patch.model_fields_set}

    def plan() -> Plan:
        state = call.context.catalog.resolve(engine)
        old = state.table(table).spec
        new = validated(TableSpec, dict(old) | changed)
        return _edit(None if new == old else EditTables(state.name, {table: new}), state, 200)

    return await call.write(plan, body)


@router.delete(
    "/{engine}/tables/{table}",
    response_model=schemas.Engine,
    openapi_extra=takes(None, None, IDEMPOTENCY_KEY),
)
async def drop_table(call: AdminCall, engine: EngineName, table: TableName) -> Response:
    await call.refuse_body("It drops the whole table. To delete rows, use the route /update.")

    def plan() -> Plan:
        state = call.context.catalog.resolve(engine)
        state.table(table)
        return Plan(EditTables(state.name, {table: None}), described(200))

    return await call.write(plan)


@router.delete(
    "/{engine}", response_model=schemas.Versioned, openapi_extra=takes(None, None, IDEMPOTENCY_KEY)
)
async def delete_engine(call: AdminCall, engine: EngineName) -> Response:
    """409 while an alias names it."""
    await call.refuse_body("It deletes the whole engine. To delete rows, use the route /update.")
    return await call.write(
        lambda: Plan(
            plan_names.delete_engine(call.context.catalog, engine),
            lambda outcome: Reply(200, {"version": outcome.version}),
        )
    )
