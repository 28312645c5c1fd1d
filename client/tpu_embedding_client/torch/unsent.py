"""Gradients from when a backward pass gives them until the server has them, exactly once."""

import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..errors import Conflict, Invalid, NoRoom, NotFound, TooLarge
from ..replies import Floats, Updated
from ..training import Batch, Pulled, ServerTables, by_engine, checked_rates

# The server keeps an idempotency key for an hour. The rest is for the attempts themselves.
_MOST_SECONDS_TO_REPEAT = 55 * 60


@dataclass
class _Step:
    batches: list[Batch]
    learning_rates: dict[str, float]
    scale: float
    first_sent_at: float | None = None

    def scaled(self) -> list[Batch]:
        if self.scale == 1:
            return self.batches
        return [
            (pulled, {name: np.asarray(rows) * self.scale for name, rows in gradients.items()})
            for pulled, gradients in self.batches
        ]


class Unsent:
    def __init__(self, tables: ServerTables) -> None:
        self._tables = tables
        self.collected: list[Batch] = []
        """For the next step."""
        self._steps: deque[_Step] = deque()
        """Taken, and perhaps applied. They are repeated unchanged until the server says which."""

    def collect(self, pulled: Pulled, gradients: Mapping[str, Floats]) -> None:
        # The copy has a new idempotency key: a retained graph can give gradients to many steps.
        self.collected.append((replace(pulled), gradients))

    def step(self, learning_rates: Mapping[str, float] | None, scale: float) -> Updated | None:
        rates, scale = checked_rates(learning_rates), float(scale)
        self._steps += [_Step(batches, rates, scale) for batches in by_engine(self.collected)]
        self.collected = []
        updated = None
        while self._steps:
            updated = self._send(self._steps[0]) or updated
            self._steps.popleft()
        return updated

    def _send(self, step: _Step) -> Updated | None:
        step.first_sent_at = step.first_sent_at or time.time()
        if time.time() - step.first_sent_at > _MOST_SECONDS_TO_REPEAT:
            self._steps.popleft()
            raise RuntimeError(
                "A step that failed about an hour ago or more may have been applied, and the "
                "server could no longer tell a repeat. It is dropped. Call step() again to go on."
            )
        try:
            return self._tables.push_together(step.scaled(), learning_rates=step.learning_rates)
        except Exception as error:
            if isinstance(error, Invalid) and error.code == "idempotency_key_reused":
                return None  # It was applied, and a table has gained or lost its optimizer since.
            if _changed_nothing(error):
                self.collected[:0] = self._steps.popleft().batches
                error.add_note("These gradients were not applied. zero_grad() discards them.")
            else:
                error.add_note("This step is kept, and the next step() applies it exactly once.")
            raise


def _changed_nothing(error: Exception) -> bool:
    """Not a 401, a 429 or a proxy's 404, which say nothing about an earlier attempt."""
    if isinstance(error, NotFound):
        return bool(error.code)
    return isinstance(error, Invalid | Conflict | TooLarge | NoRoom | TypeError | ValueError)
