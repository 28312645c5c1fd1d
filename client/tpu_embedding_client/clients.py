"""The two clients. They differ only in how they wait."""

import asyncio
import ssl
import time
from typing import Any, Generic, Self, TypeVar

import httpx

from .async_connections import AsyncConnections
from .catalog import CatalogMethods
from .connections import Connections
from .many_tables import ManyTablesMethods
from .rows import RowMethods
from .steps import Address, Block, Sleep, Step, Steps
from .transport import AsyncThrough, Through

Result = TypeVar("Result")
Transport = TypeVar("Transport", httpx.BaseTransport, httpx.AsyncBaseTransport)


class _Base(RowMethods, CatalogMethods, ManyTablesMethods, Generic[Transport]):
    _own: Any
    _through: Any

    def __init__(
        self,
        url: str | None = None,
        *,
        key: str | None = None,
        timeout: float | None = 30.0,
        long_timeout: float | None = None,
        retries: int = 4,
        read_your_writes: bool = True,
        verify: ssl.SSLContext | bool = True,
        transport: Transport | None = None,
    ) -> None:
        """
        Args:
            url: Defaults to `EMBED_URL`, then to port 8080 of this machine.
            key: The bearer token. Defaults to `EMBED_KEY`.
            timeout: Seconds that an attempt may wait for a connection, to send, or for more of
                a reply.
            long_timeout: The wait for more of a reply to an import, export, snapshot or restore.
            retries: Further attempts after a failure that may pass.
            read_your_writes: Whether lookups and searches wait for this client's last write.
            verify: How an `https` server's certificate is checked.
            transport: In place of the default, for a proxy or other connection limits.
        """
        super().__init__(url, key, timeout, long_timeout, retries, read_your_writes)
        self._connections = (
            self._through(transport, self.url) if transport else self._own(self._address(verify))
        )

    def _address(self, verify: ssl.SSLContext | bool) -> Address:
        url = httpx.URL(self.url)
        # Loading the certificate authorities is slow, and plain HTTP never uses them.
        tls = httpx.create_ssl_context(verify) if url.scheme == "https" else None
        if tls:
            tls.set_alpn_protocols(["http/1.1"])
        usual_port = 443 if tls else 80
        return Address(url.raw_host.decode(), usual_port if url.port is None else url.port, tls)


class Client(_Base[httpx.BaseTransport]):
    """A pool of connections to one server, or to its replicas' balancer. Threads can share it."""

    _own, _through = Connections, Through
    _connections: Connections | Through

    def close(self) -> None:
        self._connections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, steps: Steps[Result]) -> Result:
        try:
            step = next(steps)
            while True:
                try:
                    outcome = self._take(step)
                except BaseException as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def _take(self, step: Step) -> object:
        if isinstance(step, Sleep):
            time.sleep(step.seconds)
            return None
        if isinstance(step, Block):
            return step.work()
        return self._connections.exchange(step)


class AsyncClient(_Base[httpx.AsyncBaseTransport]):
    """`Client` for asyncio: the same methods, to be awaited. One loop's tasks can share it."""

    _own, _through = AsyncConnections, AsyncThrough
    _connections: AsyncConnections | AsyncThrough

    async def aclose(self) -> None:
        await self._connections.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self, steps: Steps[Result]) -> Result:
        try:
            step = next(steps)
            while True:
                try:
                    outcome = await self._take(step)
                except BaseException as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    async def _take(self, step: Step) -> object:
        if isinstance(step, Sleep):
            await asyncio.sleep(step.seconds)
            return None
        if isinstance(step, Block):
            return await asyncio.to_thread(step.work)
        return await self._connections.exchange(step)
