"""Imports and exports."""

import asyncio
import hashlib
from collections.abc import Iterator
from contextlib import aclosing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import APIRouter, Query, Response

from app.api import schemas
from app.api.exchange import Disconnected, Exchange
from app.api.openapi import ASYNCHRONOUS, ERRORS, IDEMPOTENCY_KEY, PREFER, takes
from app.api.routes.engines import EngineName, TableName
from app.api.routing import AdminCall, Sent
from app.settings import MiB
from app.store.errors import writing_to_disk
from app.store.operations import Task
from app.store.replies import Reply
from app.transfer.arrival import Inflater
from app.transfer.exports import Exported, export_table
from app.transfer.imports import Import
from app.transfer.options import ImportOptions
from app.transfer.read_ahead import receive_ahead
from app.transfer.sources import Source
from tpu.errors import Invalid

router = APIRouter(prefix="/v1/engines/{engine}/tables/{table}", tags=["files"], responses=ERRORS)

_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_EXPORTED = "`safetensors`, `parquet`, `word2vec`, or `npy` for an `index` table."
_PIECES_A_TURN = 16


@router.post(
    "/import",
    name="import_table",
    response_model=schemas.Imported,
    responses=ASYNCHRONOUS,
    openapi_extra=takes(None, None, IDEMPOTENCY_KEY, PREFER) | {"requestBody": {"content": _FILE}},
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
    service, source = context.service, options.source
    is_gzip = exchange.content_encoding("gzip") is not None and source is None
    job = Import(context.store, engine, table, options)
    if source is not None and service.import_root is None:
        rule = "This server has no --import-root. Start it with one, or send the file as the body."
        raise Invalid("invalid_source", rule, "source")
    may_be_repeat = exchange.idempotency(b"") is not None
    await call.in_thread(lambda: job.begin(may_be_repeat=may_be_repeat))

    with writing_to_disk("the import"):
        scratch = TemporaryDirectory(dir=service.scratch)
    try:
        upload = Path(scratch.name, "body")
        idempotency = exchange.idempotency(await _receive(exchange, upload, job, is_gzip=is_gzip))
        if source is not None and upload.stat().st_size:
            raise Invalid("invalid_source", "Send a body or a source, not both.", "source")

        def work(task: Task) -> Reply:
            def check() -> None:
                task.check()
                job.check_room()

            with writing_to_disk("the import"):
                files = Source([upload])
                if service.import_root and source is not None:
                    files = service.import_root.fetch(source, upload.parent, check)
                most_key_bytes = context.settings.max_key_bytes
                return job.run(files, upload.parent, task, idempotency, most_key_bytes)

        return await call.operate(work, idempotency, scratch)
    except Exception:
        await asyncio.to_thread(scratch.cleanup)
        raise


async def _receive(exchange: Exchange, path: Path, job: Import, *, is_gzip: bool) -> bytes:
    """Writes the body to a file, and gives that file's digest if the request will need one."""
    digest = hashlib.sha256()
    wanted = b"idempotency-key" in exchange.headers
    inflater = Inflater("The body") if is_gzip else None
    with writing_to_disk("the import"), path.open("xb") as file:

        def keep_some(pieces: Iterator[bytes]) -> bool:
            """A chunk may inflate a thousandfold. Other work needs its turns on the threads."""
            for _ in range(_PIECES_A_TURN):
                if (piece := next(pieces, None)) is None:
                    return False
                if piece:
                    job.check_room(len(piece))
                file.write(piece)
                if wanted:
                    digest.update(piece)
            return True

        async with aclosing(receive_ahead(exchange.stream())) as chunks:
            async for chunk in chunks:
                pieces = inflater.feed(chunk) if inflater else iter([chunk])
                while await asyncio.to_thread(keep_some, pieces):
                    pass
    if inflater:
        inflater.finish()
    return digest.digest()


@router.get(
    "/export",
    name="export_table",
    response_class=Response,
    responses={200: {"content": _FILE, "description": "`Embed-Version` names the version."}},
)
async def export(
    call: AdminCall,
    engine: EngineName,
    table: TableName,
    format: Annotated[str, Query(description=_EXPORTED, examples=["safetensors"])],
) -> Response:
    """One version of a table. `safetensors` carries all that training needs to resume."""
    context, exchange = call
    call.refuse_parameters("format")
    exchange.admit()
    gone = asyncio.create_task(exchange.wait_until_gone())

    def work(task: Task) -> Exported:
        def check() -> None:
            task.check()
            # Or a caller who times out and retries would take every worker, and fill the disk.
            if gone.done():
                raise Disconnected

        where = context.service.scratch, context.store.room
        return export_table(context.catalog, engine, table, format, *where, check)

    try:
        exported = await asyncio.wrap_future(context.store.operations.run(work))
        await _send(exchange, exported, f"{table}.{format}", gone)
    finally:
        gone.cancel()
    return Sent()


async def _send(
    exchange: Exchange, exported: Exported, name: str, gone: asyncio.Task[None]
) -> None:
    file, size, version = exported
    try:
        headers = {
            "content-type": "application/octet-stream",
            "content-length": size,
            "content-disposition": f'attachment; filename="{name}"',
            "embed-version": version,
        }
        await exchange.start(200, ((n.encode(), str(v).encode()) for n, v in headers.items()))
        while not gone.done() and (chunk := await asyncio.to_thread(file.read, MiB)):
            await exchange.send_piece(chunk, more=True)
        await exchange.send_piece(b"", more=False)
    finally:
        await asyncio.to_thread(file.close)
