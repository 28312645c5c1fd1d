"""A reply that is written aside as long work, and then streamed."""

import asyncio
from collections.abc import Callable, Mapping
from typing import IO, TypeVar

from fastapi import Response

from app.api.call import SENT, Call
from app.api.exchange import Disconnected, Exchange
from app.settings import MiB
from app.store.operations import Task

Result = TypeVar("Result")


async def while_awaited(call: Call, work: Callable[[Callable[[], None]], Result]) -> Result:
    """`work` is given a check to call between its pieces, which raises once the caller has gone."""
    call.exchange.admit()
    gone = asyncio.create_task(call.exchange.wait_until_gone())

    def run(task: Task) -> Result:
        def check() -> None:
            task.check()
            # Or a caller who times out and retries would take every worker, and fill the disk.
            if gone.done():
                raise Disconnected

        return work(check)

    try:
        return await asyncio.wrap_future(call.context.store.operations.run(run))
    finally:
        gone.cancel()


async def send_file(exchange: Exchange, file: IO[bytes], headers: Mapping[str, object]) -> Response:
    """Closes the file."""
    try:
        await exchange.start(200, ((n.encode(), str(v).encode()) for n, v in headers.items()))
        while chunk := await asyncio.to_thread(file.read, MiB):
            await exchange.send_piece(chunk, more=True)
        await exchange.send_piece(b"", more=False)
    finally:
        await asyncio.to_thread(file.close)
    return SENT
