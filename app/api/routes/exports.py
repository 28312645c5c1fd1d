"""Exports."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from app.api.call import AdminCall
from app.api.downloads import send_file, while_awaited
from app.api.openapi import ERRORS, FILE
from app.api.routes.engines import EngineName, TableName
from app.transfer.exports import export_table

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
    context = call.context
    call.refuse_parameters("format")
    where = context.service.scratch, context.store.room
    work = partial(export_table, context.catalog, engine, table, format, *where)
    file, size, version = await while_awaited(call, work)
    headers = {
        "content-type": "application/octet-stream",
        "content-length": size,
        "content-disposition": f'attachment; filename="{table}.{format}"',
        "embed-version": version,
    }
    return await send_file(call.exchange, file, headers)
