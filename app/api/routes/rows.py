"""Lookups, updates, searches and scores."""

from functools import partial

from fastapi import APIRouter, Response

from app.api import schemas
from app.api.bodies.binding import bind_lookup
from app.api.bodies.decoding import Request, decode_request
from app.api.bodies.encodings import Encoding, negotiate
from app.api.bodies.queries import bind_search
from app.api.bodies.requests import (
    LookupRequest,
    Queries,
    ScoreRequest,
    SearchRequest,
    UpdateRequest,
)
from app.api.bodies.results import encode_found, encode_hits
from app.api.call import ReadCall, WriteCall
from app.api.context import Context
from app.api.exchange import SMALL_BODY_BYTES, Exchange
from app.api.openapi import ERRORS, IDEMPOTENCY_KEY, takes
from app.api.reads.scoring import Scoring
from app.api.routes.engines import EngineName
from app.api.writes.updates import Update
from tpu.engine.search import Search
from tpu.engine.search import search as search_table
from tpu.engine.state import EngineState

router = APIRouter(tags=["rows"], responses=ERRORS)

# About what a key and its score take in a reply.
_ENCODED_HIT_BYTES = 16
_HISTORY = {"table": "items", "keys": [7, 3, 9], "lengths": [2, 0, 1], "combiner": "mean"}
_UPDATE = {
    "upsert": {"items": {"keys": [7, 3], "values": [[1.0, 2.0], [3.0, 4.0]]}},
    "gradients": {"users": {"keys": ["ana"], "values": [[0.1, 0.2]]}},
}


@router.post(
    "/v1/engines/{engine}/update",
    response_model=schemas.Updated,
    openapi_extra=takes(UpdateRequest, _UPDATE, IDEMPOTENCY_KEY),
)
async def update(call: WriteCall, engine: EngineName) -> Response:
    """Deletes, upserts and gradient steps as one change, durable before it is acknowledged."""
    encoding, reply_encoding = negotiate(call.exchange.headers)
    reply = await Update(call, engine, await call.exchange.body(), encoding).commit()
    return await call.send(reply_encoding.encode(reply.body), reply_encoding, reply.status)


@router.post(
    "/v1/engines/{engine}/lookup",
    response_model=schemas.LookedUp,
    openapi_extra=takes(
        LookupRequest, {"features": {"users": {"keys": ["ana"]}, "history": _HISTORY}}
    ),
)
async def lookup(call: ReadCall, engine: EngineName) -> Response:
    """Rows, or pooled bags of rows, all from one version. A lookup never inserts."""
    context, exchange = call
    call.refuse_parameters()
    encoding, reply_encoding = negotiate(exchange.headers)
    body, reply = await exchange.body(), None
    if len(body) <= SMALL_BODY_BYTES and not exchange.crowding:
        reply = context.at_once.look_up(engine, body, encoding, reply_encoding)
    if reply is None:
        reply = await _look_up_in_turn(context, exchange, engine, body)
    return await call.send(bytes(reply), reply_encoding)


async def _look_up_in_turn(context: Context, exchange: Exchange, engine: str, body: bytes) -> bytes:
    encoding, reply_encoding = negotiate(exchange.headers)
    request = await _decode(LookupRequest, body, encoding, context)
    deadline = await _reach_version(request, context, exchange)
    return await context.reads.look_up(
        exchange,
        engine,
        partial(bind_lookup, request, encoding, context.settings),
        partial(encode_found, request.features, request.dtype, reply_encoding),
        small_body=len(body) <= SMALL_BODY_BYTES,
        as_text=not reply_encoding.binary,
        deadline=deadline,
    )


@router.post(
    "/v1/engines/{engine}/search",
    response_model=schemas.Searched,
    openapi_extra=takes(SearchRequest, {"table": "items", "vectors": [[1.0, 0.0]], "k": 2}),
)
async def search(call: ReadCall, engine: EngineName) -> Response:
    """The exact best `k` rows for each query, best first."""
    context, exchange = call
    call.refuse_parameters()
    encoding, reply_encoding = negotiate(exchange.headers)
    request = await _decode(SearchRequest, await exchange.body(), encoding, context)
    deadline = await _reach_version(request, context, exchange)

    def bind(state: EngineState) -> Search:
        bound = bind_search(request, encoding, context.settings, state)
        exchange.check_room(_ENCODED_HIT_BYTES * bound.most_hits)
        return bound

    def work() -> bytes:
        hits = search_table(context.catalog, engine, bind)
        return encode_hits(hits, request.keys_as_strings, reply_encoding)

    exchange.admit()
    reply = await context.reads.run(work, deadline, context.reads.search_threads)
    exchange.admit(len(reply))
    return await call.send(reply, reply_encoding)


@router.post(
    "/v1/engines/{engine}/score",
    response_model=schemas.Scored,
    openapi_extra=takes(
        ScoreRequest, {"table": "items", "vectors": [[1.0, 0.0]], "candidates": [[7, 3, 9]]}
    ),
)
async def score(call: ReadCall, engine: EngineName) -> Response:
    """A score for each candidate, in the order sent. One that has no row scores null."""
    context, exchange = call
    call.refuse_parameters()
    encoding, reply_encoding = negotiate(exchange.headers)
    body, reads = await exchange.body(), context.reads
    request = await _decode(ScoreRequest, body, encoding, context)
    deadline = await _reach_version(request, context, exchange)
    scoring = Scoring(request, encoding, context.settings)
    found = await reads.look_up(
        exchange,
        engine,
        scoring.bind,
        lambda found: found,
        small_body=len(body) <= SMALL_BODY_BYTES and scoring.has_few_lists(),
        as_text=False,
        deadline=deadline,
    )
    finish = partial(scoring.reply, found, reply_encoding)
    if scoring.is_small:
        reply = finish()
    else:
        exchange.admit(scoring.reply_bytes + sum(out.values.nbytes for out in found.outputs))
        reply = await reads.run(finish, deadline, reads.search_threads if scoring.is_long else None)
    return await call.send(reply, reply_encoding)


async def _decode(
    kind: type[Request], body: bytes, encoding: Encoding, context: Context
) -> Request:
    if len(body) <= 8 * SMALL_BODY_BYTES:
        return decode_request(kind, body, encoding, context.settings)
    return await context.reads.run(lambda: decode_request(kind, body, encoding, context.settings))


async def _reach_version(
    request: LookupRequest | Queries, context: Context, exchange: Exchange
) -> float | None:
    """Gives the request's deadline."""
    deadline = None if request.timeout_ms is None else exchange.began + request.timeout_ms / 1000
    if request.min_version:
        await context.reads.reach(request.min_version, exchange, deadline)
    return deadline


DIRECT = update, lookup, search, score
"""The gateway calls these itself."""
