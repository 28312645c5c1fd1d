"""Second names for engines, so that a model goes live, or is rolled back, in one step."""

from typing import Annotated

from fastapi import APIRouter, Path, Response

from app.api import schemas
from app.api.call import AdminCall, sent_twice
from app.api.openapi import ERRORS, IDEMPOTENCY_KEY, takes
from app.store.journal.replies import Reply
from app.store.writing.plan import Plan
from tpu.engine import plan_names
from tpu.engine.catalog import Catalog
from tpu.engine.changes import MoveAlias

router = APIRouter(prefix="/v1/aliases", tags=["aliases"], responses=ERRORS)

AliasName = Annotated[str, Path(openapi_examples={"live": {"value": "live"}})]


@router.put(
    "/{alias}",
    response_model=schemas.AliasMoved,
    openapi_extra=takes(schemas.AliasTarget, {"engine": "recs"}, IDEMPOTENCY_KEY),
)
async def move_alias(call: AdminCall, alias: AliasName, if_engine: str | None = None) -> Response:
    """Creates the alias, or moves it atomically. `if_engine` may come in the query or the body."""
    body, catalog = await call.exchange.body(), call.context.catalog
    to = call.decode(body, schemas.AliasTarget)
    if_engine = _condition(if_engine, to.if_engine)
    return await call.write(
        lambda: _plan(catalog, plan_names.move_alias(catalog, alias, to.engine, if_engine)),
        body,
        "if_engine",
    )


@router.delete(
    "/{alias}",
    response_model=schemas.AliasMoved,
    openapi_extra=takes(schemas.AliasCondition, {}, IDEMPOTENCY_KEY, required=False),
)
async def delete_alias(call: AdminCall, alias: AliasName, if_engine: str | None = None) -> Response:
    """`if_engine` may come in the query or in a body."""
    body, catalog = await call.exchange.body(), call.context.catalog
    if body:
        if_engine = _condition(if_engine, call.decode(body, schemas.AliasCondition).if_engine)
    return await call.write(
        lambda: _plan(catalog, plan_names.delete_alias(catalog, alias, if_engine)),
        body,
        "if_engine",
    )


def _condition(in_query: str | None, in_body: str | None) -> str | None:
    if len({in_query, in_body} - {None}) > 1:
        raise sent_twice("if_engine")
    return in_query if in_body is None else in_body


def _plan(catalog: Catalog, change: MoveAlias) -> Plan:
    previous = catalog.aliases.get(change.alias)
    return Plan(change, lambda done: Reply(200, {"version": done.version, "previous": previous}))
