"""A look inside a table: its keys and its statistics."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from app.api import schemas
from app.api.call import AdminCall, Call, ReadCall
from app.api.downloads import Result, send_file, watching, while_awaited
from app.api.openapi import BINARY, ERRORS
from app.api.routes.engines import EngineName, TableName
from app.store.journal.replies import Reply
from app.transfer.listing import Lister
from tpu.engine.bounds import now_microseconds
from tpu.engine.sample import Spread, sampled

router = APIRouter(prefix="/v1/engines/{engine}/tables/{table}", tags=["inside"], responses=ERRORS)

_MEASURED_ROWS = 10_000
_JSON_LINES = "application/jsonl"
_HEADERS = "`Embed-Version` names the version, `Embed-Key` the key type, `Embed-Keys` their number."
_SAMPLE = Query(ge=1, description="So many rows at random, or all of a smaller table.")
MinVersion = Annotated[int, Query(ge=0, description="As in a lookup.")]


@router.get(
    "/keys",
    response_class=Response,
    responses={200: {"content": {_JSON_LINES: {"schema": BINARY}}, "description": _HEADERS}},
)
async def list_keys(
    call: AdminCall,
    engine: EngineName,
    table: TableName,
    sample: Annotated[int | None, _SAMPLE] = None,
    min_version: MinVersion = 0,
) -> Response:
    """The keys of one version, in no order: one JSON string a line, integers in decimal."""
    context = call.context
    await _begin(call, min_version)
    lister = Lister(context.catalog, context.service.scratch, context.store.room)
    if sample is None:
        listing = await while_awaited(call, partial(lister.every_key, engine, table))
    else:
        work = partial(lister.sample, engine, table, sample, context.settings.max_keys)
        listing = await _sampling(call, work)
    headers = {
        "content-type": _JSON_LINES,
        "content-length": listing.size,
        "embed-version": listing.version,
        "embed-key": listing.key_type,
        "embed-keys": listing.keys,
    }
    return await send_file(call.exchange, listing.file, headers)


@router.get("/stats", response_model=schemas.Statistics)
async def table_stats(
    call: ReadCall,
    engine: EngineName,
    table: TableName,
    sample: Annotated[int, _SAMPLE] = _MEASURED_ROWS,
    min_version: MinVersion = 0,
) -> Response:
    """The norms and ages of a uniform sample of the rows."""
    context = call.context
    await _begin(call, min_version)
    # A low --max-keys must not refuse a caller who asked for nothing.
    limit = max(context.settings.max_keys, _MEASURED_ROWS)

    def measure(check: Callable[[], None]) -> dict[str, Any]:
        with sampled(context.catalog, engine, table, sample, limit) as drawn:
            rows, norms = drawn.table.index.count, drawn.norms(check)
            ages = drawn.ages(now_microseconds())
        spreads = {"norm": Spread.of(norms), "age_seconds": Spread.of(ages)}
        return {
            "engine": drawn.engine,
            "version": drawn.version,
            "rows": rows,
            "sampled": len(norms),
            "zero_rows": int((norms == 0).sum()),
            **{name: spread and spread._asdict() for name, spread in spreads.items()},
        }

    return call.respond(Reply(200, await _sampling(call, measure)))


async def _begin(call: Call, min_version: int) -> None:
    call.refuse_parameters("sample", "min_version")
    call.exchange.admit()
    await call.context.reads.reach(min_version, call.exchange, None)


async def _sampling(call: Call, work: Callable[[Callable[[], None]], Result]) -> Result:
    """Searches and writes wait for it, so it ends as soon as its caller has gone."""

    def run() -> Result:
        check()
        return work(check)

    reads = call.context.reads
    with watching(call.exchange) as check:
        return await reads.run(run, None, reads.search_threads)
