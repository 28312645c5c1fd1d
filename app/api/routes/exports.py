"""Exports."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Response

from app.api.call import AdminCall, Sent
from app.api.exchange import Disconnected, Exchange
from app.api.openapi import ERRORS, FILE
from app.api.routes.engines import EngineName, TableName
from app.settings import MiB
from app.store.operations import Task
from app.transfer.exports import Exported, export_table

router = APIRouter(prefix="/v1/engines/{engine}/tables/{table}", tags=["files"], responses=ERRORS)

_EXPORTED = "`safetensors`, `parquet`, `word2vec`, or `npy` for an `index` table."


@router.get(
    "/export",
    name="export_table",
    response_class=Response,
    responses={200: {"content": FILE, "description": "`Embed-Version` names the version."}},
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
