"""How large a table's numbers are, so that a search knows which rows float32 cannot score."""

import numpy as np

from tpu.arrays import Floats, Int64s, Slots
from tpu.native import kernel, reads, writes

STRETCH_SLOTS = 1024


class Magnitudes:
    """For each stretch of slots, a bound on the absolute values in its live rows.

    A write only raises a bound. A search that has read all of a stretch lowers it again.
    """

    def __init__(self, slots: int) -> None:
        self.bounds: Floats = np.zeros(0, np.float32)
        self.reserve(slots)

    def reserve(self, slots: int) -> None:
        """Safe beside searches: a lowering that is lost leaves a bound that holds."""
        if (more := -(-slots // STRETCH_SLOTS) - len(self.bounds)) > 0:
            self.bounds = np.pad(self.bounds, (0, more))

    def note(self, slots: Slots, of_rows: Floats) -> None:
        _raise_bounds(self.bounds, slots, of_rows)

    def lower(self, stretches: Int64s, slots: Slots, of_rows: Floats) -> None:
        """Takes every live row of these ascending stretches. Other searches may be reading."""
        exact = np.zeros(len(stretches), np.float32)
        np.maximum.at(exact, stretches.searchsorted(slots // STRETCH_SLOTS), of_rows)
        self.bounds[stretches] = exact


@kernel(writes("float32"), reads("int32"), reads("float32"), short=True)
def _raise_bounds(bounds: Floats, slots: Slots, of_rows: Floats) -> None:
    for at in range(len(slots)):
        stretch = slots[at] // STRETCH_SLOTS
        bounds[stretch] = np.maximum(bounds[stretch], of_rows[at])
