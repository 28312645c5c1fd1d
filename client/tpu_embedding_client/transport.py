"""Calls through an httpx transport that the caller gave, in place of the client's connections."""

import asyncio

import httpx

from .steps import Received, Request, Send


def _translated(request: Request, server: httpx.URL) -> httpx.Request:
    timeout = httpx.Timeout(request.timeout, read=request.reply_timeout)
    return httpx.Request(
        request.verb.decode(),
        server.copy_with(raw_path=request.target),
        headers=request.headers,
        stream=request.upload or httpx.ByteStream(request.content),
        extensions={"timeout": timeout.as_dict()},
    )


class Through:
    def __init__(self, transport: httpx.BaseTransport, url: str) -> None:
        self._transport, self._server = transport, httpx.URL(url)

    def exchange(self, send: Send) -> Received:
        response = self._transport.handle_request(_translated(send.request, self._server))
        assert isinstance(response.stream, httpx.SyncByteStream)
        pieces = []
        try:
            for piece in response.stream:
                if send.sink and response.status_code == 200:
                    send.sink(response.headers, piece)
                else:
                    pieces.append(piece)
        finally:
            response.stream.close()
        return Received(response.status_code, response.headers, b"".join(pieces))

    def close(self) -> None:
        self._transport.close()


class AsyncThrough:
    def __init__(self, transport: httpx.AsyncBaseTransport, url: str) -> None:
        self._transport, self._server = transport, httpx.URL(url)

    async def exchange(self, send: Send) -> Received:
        request = _translated(send.request, self._server)
        response, pieces = await self._transport.handle_async_request(request), []
        assert isinstance(response.stream, httpx.AsyncByteStream)
        try:
            async for piece in response.stream:
                if send.sink and response.status_code == 200:
                    await asyncio.to_thread(send.sink, response.headers, piece)
                else:
                    pieces.append(piece)
        finally:
            await response.stream.aclose()
        return Received(response.status_code, response.headers, b"".join(pieces))

    async def aclose(self) -> None:
        await self._transport.aclose()
