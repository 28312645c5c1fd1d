"""Ends the wait for a body after its time."""

import asyncio
import time


class SlowBodies:
    """One timer serves all: one each would cost 5%."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.waiting: dict[asyncio.Task[object] | None, float] = {}
        """Each waiting task's deadline. A task that is cancelled from here is taken out first."""
        self._sweeping = False

    def watch(self, since: float) -> asyncio.Task[object] | None:
        task = asyncio.current_task()
        self.waiting[task] = since + self.seconds
        if not self._sweeping:
            self._sweeping = True
            asyncio.get_running_loop().call_later(min(1.0, self.seconds / 4), self._sweep)
        return task

    def _sweep(self) -> None:
        now = time.perf_counter()
        for task in [task for task, deadline in self.waiting.items() if deadline < now]:
            del self.waiting[task]
            if task:
                task.cancel()
        self._sweeping = bool(self.waiting)
        if self._sweeping:
            asyncio.get_running_loop().call_later(min(1.0, self.seconds / 4), self._sweep)
