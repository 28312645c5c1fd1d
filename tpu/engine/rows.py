"""The unit in which rows travel: through changes, snapshots, imports and exports."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpu.arrays import Floats, Int64s, Stored
from tpu.engine.keys import Keys

PIECE_BYTES = 8 << 20
"""About how much of a table is held at a time while it is copied or loaded."""


@dataclass(frozen=True)
class Rows:
    keys: Keys
    """For an `index` table, the row numbers."""
    values: Stored
    state: Mapping[str, Floats] = field(default_factory=dict)
    """Optimizer state by name, `[rows, width]`."""
    times: Int64s | None = None
    """Each row's last write, in microseconds since 1970. `index` tables keep none.

    In a `TableWrite` they count from its `time`, and only give the rows an order.
    """

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + sum(values.nbytes for values in self.state.values())

    def __getitem__(self, which: slice | NDArray[Any]) -> "Rows":
        state = {name: values[which] for name, values in self.state.items()}
        times = None if self.times is None else self.times[which]
        return Rows(self.keys[which], self.values[which], state, times)

    @staticmethod
    def join(batches: Sequence["Rows"]) -> "Rows":
        first = batches[0]
        if len(batches) == 1:
            return first
        times = [rows.times for rows in batches if rows.times is not None]
        return Rows(
            Keys.join([rows.keys for rows in batches]),
            np.concatenate([rows.values for rows in batches]),
            {name: np.concatenate([rows.state[name] for rows in batches]) for name in first.state},
            np.concatenate(times) if times else None,
        )

    @staticmethod
    def regrouped(batches: Sequence["Rows"], size: int) -> Iterator["Rows"]:
        """The same rows, with small batches joined and large ones cut to at most `size`."""
        group: list[Rows] = []
        held = 0
        for batch in batches:
            for first in range(0, len(batch), size):
                cut = batch[first : first + size]
                if held + len(cut) > size:
                    yield Rows.join(group)
                    group, held = [], 0
                group.append(cut)
                held += len(cut)
        if group:
            yield Rows.join(group)
