"""Imports, of one table and of many."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import APIRouter, Query, Response

from app.api import schemas
from app.api.bodies.excess import too_many_features
from app.api.call import AdminCall, Call, SmallBody
from app.api.exchange import Exchange
from app.api.openapi import ASYNCHRONOUS, BINARY, ERRORS, FILE, IDEMPOTENCY_KEY, PREFER, takes
from app.api.routes.engines import EngineName, TableName
from app.api.writes import multipart
from app.store.errors import writing_to_disk
from app.store.journal.replies import Reply
from app.store.operations import Task
from app.transfer.imports import BODY, Import, SingleImport
from app.transfer.inflater import Inflater
from app.transfer.options import ImportOptions, ImportRequest
from app.transfer.read_ahead import receive_ahead
from app.transfer.sources import ImportRoot, Source
from tpu.errors import Invalid

router = APIRouter(prefix="/v1/engines/{engine}", tags=["files"], responses=ERRORS)

_PIECES_A_TURN = 16
_MANY = takes(ImportRequest, {"tables": {}, "label": "monday"}, IDEMPOTENCY_KEY, PREFER)
_MANY["requestBody"]["content"][multipart.MEDIA_TYPE] = {
    "schema": {
        "type": "object",
        "description": "The request comes first. Each file goes by the name that it has there.",
        "properties": {"request": _MANY["requestBody"]["content"]["application/json"]["schema"]},
        "required": ["request"],
        "additionalProperties": BINARY,
    }
}


@router.post(
    "/tables/{table}/import",
    name="import_table",
    response_model=schemas.Imported,
    responses=ASYNCHRONOUS,
    openapi_extra=takes(None, None, IDEMPOTENCY_KEY, PREFER) | {"requestBody": {"content": FILE}},
)
async def import_table(
    call: AdminCall,
    engine: EngineName,
    table: TableName,
    options: Annotated[ImportOptions, Query()],
) -> Response:
    """Loads a file, all at once or not at all. The engine and table are created when absent.

    The body may have `Content-Encoding: gzip`, and a source or its parts may end in `.gz`.
    """
    call.refuse_parameters(*ImportOptions.model_fields)
    context, exchange = call
    is_gzip = exchange.content_encoding("gzip") is not None and options.source is None
    job = SingleImport(context.store, engine, table, options)
    root = None if options.source is None else _import_root(call, job, "the file as the body")
    has_key = exchange.idempotency(b"") is not None
    await call.in_thread(lambda: job.begin(lambda: has_key))

    async with _scratch(call) as scratch:
        upload, digest = Path(scratch.name, "body"), hashlib.sha256()
        with writing_to_disk("the import"), upload.open("xb") as file:

            def write(piece: bytes) -> None:
                job.check_room(len(piece))
                file.write(piece)
                if has_key:
                    digest.update(piece)

            await _receive(exchange, write, is_gzip=is_gzip)
        if root and upload.stat().st_size:
            raise Invalid("invalid_source", "Send a body or a source, not both.", "source")
        return await _operate(call, job, root or {BODY: Source([upload])}, digest.digest(), scratch)


@router.post(
    "/import", response_model=schemas.ImportedTables, responses=ASYNCHRONOUS, openapi_extra=_MANY
)
async def import_tables(call: AdminCall, engine: EngineName) -> Response:
    """Loads, updates and deletes from many tables as one version: a checkpoint, or a delta.

    Sources lie under `--import-root`, or follow the request in a `multipart/form-data` body.
    """
    call.refuse_parameters()
    context, exchange = call
    is_gzip = exchange.content_encoding("gzip") is not None
    key = exchange.idempotency(b"")
    context.catalog.check_open()
    exchange.admit()

    def begin(body: bytes, headers: Mapping[bytes, bytes]) -> Import:
        request = call.decode(body, ImportRequest, headers)
        if len(request.tables) > context.settings.max_features:
            raise too_many_features(context.settings.max_features)
        job = Import(context.store, engine, request)
        job.begin(lambda: key is not None and context.store.attempts.knows_key(key))
        return job

    root: ImportRoot | dict[str, Source]
    boundary = multipart.boundary_of(exchange.headers.get(b"content-type", b""))
    async with _scratch(call) as scratch:
        if boundary is None:
            body = SmallBody()
            await _receive(exchange, body.write, is_gzip=is_gzip)
            content = bytes(body.data)
            job = await call.in_thread(lambda: begin(content, exchange.headers))
            otherwise = f"the files as {multipart.MEDIA_TYPE}"
            root = _import_root(call, job, otherwise) if job.request.sources else {}
        else:
            files = Path(scratch.name, "body")
            form = multipart.Form(boundary, files, begin, is_digested=key is not None)
            with writing_to_disk("the import"), form:
                await _receive(exchange, form.write, is_gzip=is_gzip)
            job, root, content = await call.in_thread(form.finish)
        return await _operate(call, job, root, content, scratch)


def _import_root(call: Call, job: Import, otherwise: str) -> ImportRoot:
    if root := call.context.service.import_root:
        return root
    with job.target.blaming(*next(iter(job.request.sources.values()))):
        rule = f"This server has no --import-root. Start it with one, or send {otherwise}."
        raise Invalid("invalid_source", rule, "source")


@asynccontextmanager
async def _scratch(call: Call) -> AsyncIterator[TemporaryDirectory[str]]:
    """Once `_operate` has started the work, that removes it."""
    with writing_to_disk("the import"):
        scratch = TemporaryDirectory(dir=call.context.service.scratch)
    try:
        yield scratch
    except Exception:
        await asyncio.to_thread(scratch.cleanup)
        raise


async def _receive(exchange: Exchange, write: Callable[[bytes], None], *, is_gzip: bool) -> None:
    """`write` is called on a thread."""
    inflater = Inflater("The body") if is_gzip else None

    def write_some(pieces: Iterator[bytes]) -> bool:
        """A chunk may inflate a thousandfold. Other work needs its turns on the threads."""
        for _ in range(_PIECES_A_TURN):
            if (piece := next(pieces, None)) is None:
                return False
            if piece:
                write(piece)
        return True

    async with aclosing(receive_ahead(exchange.stream())) as chunks:
        async for chunk in chunks:
            pieces = inflater.feed(chunk) if inflater else iter([chunk])
            while await asyncio.to_thread(write_some, pieces):
                pass
    if inflater:
        inflater.finish()


async def _operate(
    call: Call,
    job: Import,
    files: ImportRoot | Mapping[str, Source],
    content: bytes,
    scratch: TemporaryDirectory[str],
) -> Response:
    """`content` tells this request from another under the same idempotency key."""
    idempotency, folder = call.exchange.idempotency(content), Path(scratch.name)

    def work(task: Task) -> Reply:
        with writing_to_disk("the import"):
            sources = job.fetch(files, folder, task) if isinstance(files, ImportRoot) else files
            return job.run(sources, folder, task, idempotency, call.context.settings.max_key_bytes)

    return await call.operate(work, idempotency, scratch)
