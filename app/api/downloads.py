"""Work that ends when its caller leaves, and a reply that is written aside and then streamed."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, TypeVar

from fastapi import Response

from app.api.call import SENT, Call
from app.api.exchange import Disconnected, Exchange
from app.settings import MiB
from app.store.operations import Task

Result = TypeVar("Result")


@contextmanager
def watching(exchange: Exchange) -> Iterator[Callable[[], None]]:
    """Gives a check for any thread, which raises once the caller has gone.

    Or a caller who times out and retries would take every worker, and fill the disk.
    """
    gone = asyncio.create_task(exchange.wait_until_gone())

    def check() -> None:
        if gone.done():
            raise Disconnected

    try:
        yield check
    finally:
        gone.cancel()


async def while_awaited(call: Call, work: Callable[[Callable[[], None]], Result]) -> Result:
    """Long work. It is given a check to call between its pieces."""

    def run(task: Task) -> Result:
        def check() -> None:
            task.check()
            check_caller()

        return work(check)

    call.exchange.admit()
    with watching(call.exchange) as check_caller:
        return await asyncio.wrap_future(call.context.store.operations.run(run))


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
