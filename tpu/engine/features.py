"""A feature: keys of one table, perhaps in bags. Lookups and gradients share its rules."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from tpu.arrays import Floats, Int32s, Int64s, Mask
from tpu.engine import bags
from tpu.engine.bags import Combiner
from tpu.engine.keys import Keys
from tpu.engine.table import Table
from tpu.errors import Invalid, quoted
from tpu.native import INT, kernel, reads

OnMissing: TypeAlias = Literal["initial", "zeros", "skip", "error"]

NONE_MISSING = np.empty(0, np.int64)


@dataclass(slots=True)
class Feature:
    """Checks itself against its table's spec."""

    field: str
    """Where errors point, such as `features.history`."""
    table: Table
    keys: Keys
    lengths: Int32s | None = None
    weights: Floats | None = None
    combiner: Combiner = "sum"
    padding_key: Keys | None = None
    on_missing: OnMissing | None = None
    """By default `initial` on a table with an optimizer, and `zeros` on one without."""

    def __post_init__(self) -> None:
        if self.table.spec.rows is not None:
            self._check_index_keys(self.table.spec.rows)
        if self.lengths is not None:
            self._check_bags(self.lengths)

    @property
    def output_rows(self) -> int:
        return len(self.keys.words if self.lengths is None else self.lengths)

    @property
    def missing_are_initial(self) -> bool:
        if self.on_missing is None:
            return self.table.spec.optimizer is not None
        return self.on_missing == "initial"

    def sort_out(self, absent: Mask | None) -> tuple[Int64s, Mask]:
        """From the keys that have no row: the missing positions, and which keys are ignored."""
        ignored = bags.NONE_IGNORED
        if self.padding_key is not None:
            ignored = self.keys.equal_to(self.padding_key)
            absent = None if absent is None else absent & ~ignored
        if absent is None:
            return NONE_MISSING, ignored
        missing = absent.nonzero()[0]
        if self.on_missing == "error" and len(missing):
            (key,) = self.keys[missing[:1]].to_list(self.table.spec.key)
            raise Invalid(
                "key_missing",
                f"Key {quoted(key)} has no row. Check it, or upsert it first.",
                f"{self.field}.keys[{missing[0]}]",
            )
        if self.on_missing == "skip":
            ignored = absent | ignored if len(ignored) else absent
        return missing, ignored

    def has_a_key(self, missing: Int64s) -> Mask:
        """Which output rows are left with a key that is neither skipped nor padding."""
        absent = np.zeros(len(self.keys), np.bool_)
        absent[missing] = True
        ignored = self.sort_out(absent)[1]
        counted = ~ignored if len(ignored) else np.ones(len(absent), np.bool_)
        if self.lengths is None:
            return counted
        so_far, ends = np.append(0, counted.cumsum()), self.lengths.cumsum()
        has_key: Mask = so_far[ends] > so_far[ends - self.lengths]
        return has_key

    def _check_index_keys(self, rows: int) -> None:
        padding = 0 if self.padding_key is None else int(self.padding_key.words[0])
        if not -1 <= padding < rows:
            rule = f"padding_key {padding} is outside the table. Use -1, or 0 to {rows - 1}."
            raise Invalid("key_out_of_range", rule, f"{self.field}.padding_key")
        check_range(self.keys, rows, f"{self.field}.keys", lowest=min(0, padding))

    def _check_bags(self, lengths: Int32s) -> None:
        keys, total = len(self.keys.words), bags.total_length(lengths)
        if total < 0:
            at = np.argmax(lengths < 0)
            rule = f"A bag's length is {lengths[at]}. Lengths are 0 or more."
            raise Invalid("invalid_lengths", rule, f"{self.field}.lengths[{at}]")
        if total != keys:
            rule = f"The lengths sum to {total}, and must sum to the number of keys, {keys}."
            raise Invalid("invalid_lengths", rule, f"{self.field}.lengths")
        if self.weights is not None and len(self.weights) != keys:
            rule = f"There are {len(self.weights)} weights for {keys} keys. Send one for each."
            raise Invalid("wrong_shape", rule, f"{self.field}.weights")


def check_range(keys: Keys, rows: int, field: str, lowest: int = 0) -> None:
    """JAX would clamp or wrap such a key, and a host kernel would read stray memory."""
    if (at := first_outside(keys.words, lowest, rows)) >= 0:
        raise Invalid(
            "key_out_of_range",
            f"Key {keys.words[at]} at position {at} is outside this index table. "
            f"Use keys 0 to {rows - 1}.",
            f"{field}[{at}]",
        )


@kernel(reads("int64"), INT, INT)
def first_outside(words: Int64s, lowest: int, end: int) -> int:
    for at in range(len(words)):
        if not lowest <= words[at] < end:
            return at
    return -1
