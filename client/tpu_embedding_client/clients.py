"""The two clients. They differ only in how they wait."""

import asyncio
import time
from typing import Self, TypeVar

from .connections import AsyncConnections, Connections
from .endpoint import Endpoint
from .methods import Methods
from .steps import Block, Sleep, Step, Steps

Result = TypeVar("Result")


class Client(Methods):
    """A pool of connections to one server, or to its replicas' balancer. Threads can share it."""

    def _open(self, endpoint: Endpoint) -> None:
        self._connections = Connections(endpoint)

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


class AsyncClient(Methods):
    """`Client` for asyncio: the same methods, to be awaited. One loop's tasks can share it."""

    def _open(self, endpoint: Endpoint) -> None:
        self._connections = AsyncConnections(endpoint)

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
