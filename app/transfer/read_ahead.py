"""Gets a file's next piece while this one is being used."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tpu.engine.rows import Rows


def read_ahead(pieces: Generator[Rows, None, None]) -> Generator[Rows, None, None]:
    """Parses on another core, and gives any error in its turn. Closing this closes `pieces`."""
    with closing(pieces), ThreadPoolExecutor(1, "read-ahead") as reader:
        coming = reader.submit(next, pieces, None)
        while (rows := coming.result()) is not None:
            coming = reader.submit(next, pieces, None)
            yield rows


async def receive_ahead(chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    """The same for a body. Once this is closed, nothing is being received."""
    coming = asyncio.ensure_future(anext(chunks, None))
    try:
        while (chunk := await coming) is not None:
            coming = asyncio.ensure_future(anext(chunks, None))
            yield chunk
    finally:
        coming.cancel()
        await asyncio.gather(coming, return_exceptions=True)
