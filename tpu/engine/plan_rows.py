"""Turns deletes, upserts and gradients into the rows that result. Changes nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np

from tpu.arrays import Floats, Int32s, Mask, Slots, Stored
from tpu.engine import bags
from tpu.engine.bounds import NO_SLOTS, bounded_write
from tpu.engine.changes import TableWrite
from tpu.engine.features import Feature
from tpu.engine.keys import Keys
from tpu.engine.pending import Pending
from tpu.engine.rows import Rows
from tpu.engine.table import Table
from tpu.errors import Invalid, quoted

# A key as sent and as grouped, its number, and its place in three masks.
_KEY_BYTES = 8 + 8 + 4 + 3
_random = np.random.default_rng()


@dataclass
class TableUpdate:
    """One request's work on one table, already checked against its spec."""

    table: Table
    delete: Keys | None = None
    upsert: Rows | None = None
    gradients: list[tuple[Feature, Floats]] = field(default_factory=list)
    learning_rate: float | None = None


class TablePlan:
    """Works on the distinct keys that the request names. Masks here are over those.

    Only `write` looks at the table's rows, so a plan may be made ahead, on any thread.
    """

    _slots: Slots
    _kept: Mask
    """Rows whose stored contents still count after the delete and the upsert."""

    def __init__(self, name: str, update: TableUpdate) -> None:
        self._name, self._update, self._table = name, update, update.table
        none = Keys.empty(update.table.spec.key)
        parts = [
            update.delete or none,
            update.upsert.keys if update.upsert else none,
            *(feature.keys for feature, _ in update.gradients),
        ]
        named = Keys.join([keys for keys in parts if len(keys)] or [none])
        numbers, last = named.group()
        self._is_distinct = len(last) == len(numbers)
        self._keys = named if self._is_distinct else named[last]
        self._plain_upsert = None
        """The usual upsert, with each key once and no other key beside it, is its own result."""
        if self._is_distinct and update.upsert and len(update.upsert) == len(named):
            self._plain_upsert = update.upsert
            return
        spans = pairwise(accumulate(map(len, parts), initial=0))
        deletes, self._upserts, *self._of_features = (numbers[start:end] for start, end in spans)
        self._upserted, self._deleted = self._mask(self._upserts), self._mask(deletes)
        self._reset = self._deleted if self._table.spec.key == "index" else self._mask()

    @property
    def nbytes(self) -> int:
        """What it holds until it is written."""
        upsert, gradients = self._update.upsert, self._update.gradients
        keys = [self._update.delete, upsert and upsert.keys, *(of.keys for of, _ in gradients)]
        arrays = [array for of, values in gradients for array in (values, of.lengths, of.weights)]
        return (
            sum(_KEY_BYTES * len(some) + some.text.nbytes for some in keys if some)
            + self._keys.text.nbytes
            + sum(array.nbytes for array in arrays if array is not None)
            + (upsert.nbytes if upsert else 0)
        )

    @property
    def most_value_bytes(self) -> int:
        """A bound on the rows that `write` will make, as float32."""
        if self._plain_upsert:
            return len(self._keys) * self._table.spec.dim * 4
        rows = self._upserted | self._reset | self._mask(*self._of_features)
        return int(np.count_nonzero(rows)) * self._table.spec.dim * 4

    def write(self, now: int, pending: Pending) -> TableWrite:
        """Raises `MustWait` unless it is independent of what is pending."""
        table, steps = self._table, self._table.state.steps
        if ahead := pending.get(table):
            ahead.check_independent(table, self._keys)
            steps, now = ahead.steps, max(now, ahead.time + 1)
        self._slots = slots = table.index.find(self._keys)[0]
        if self._plain_upsert:
            pieces = [table.fresh(self._plain_upsert)]
            return bounded_write(self._name, table, NO_SLOTS, pieces, slots, steps=steps, now=now)
        self._kept = (slots >= 0) & ~self._deleted & ~self._upserted
        written = self._upserted | self._reset
        if self._update.gradients and len((summed := self._sum_gradients())[1]):
            stepped, gradient = summed
            written, steps = written | stepped, steps + 1
            rows = self._step(written, stepped, gradient, steps)
        else:
            rows = self._rows_before_step(written)
        gone = (self._slots >= 0) & ~self._kept & ~written
        pieces = [rows] if len(rows) else []
        deleted, slots = self._slots[gone], self._slots[written]
        return bounded_write(self._name, table, deleted, pieces, slots, steps=steps, now=now)

    def _mask(self, *numbers: Int32s) -> Mask:
        mask = np.zeros(len(self._keys), np.bool_)
        for some in numbers:
            mask[some] = True
        return mask

    def _sum_gradients(self) -> tuple[Mask, Floats]:
        """Which keys step, and for those the sum of their gradients."""
        stepped = self._mask(*self._of_features)
        absent = ~(self._kept | self._upserted | self._reset)
        (feature, values), *others = self._update.gradients
        chance = self._table.spec.admit_probability
        barred = absent.copy() if chance < 1 and absent.any() else None
        # One gradient for each key, as a coalesced sparse tensor has, is its own sum.
        if (
            not others
            and barred is None
            and feature.lengths is None
            and feature.weights is None
            and not (feature.on_missing == "zeros" and absent.any())
            and self._is_distinct
            and len(feature.keys) == len(self._keys)
            and not feature.sort_out(absent)[1].any()
        ):
            return stepped, values
        targets = stepped.cumsum(dtype=np.int32) - 1
        sums = np.zeros((int(stepped.sum()), self._table.spec.dim), np.float32)
        reached = np.zeros(len(sums), np.bool_)
        for (feature, values), numbers in zip(
            self._update.gradients, self._of_features, strict=True
        ):
            missing, ignored = feature.sort_out(absent[numbers])
            of_keys = targets[numbers]
            if feature.on_missing == "zeros":
                of_keys[missing] = -1
            elif barred is not None and feature.on_missing != "skip":
                # A draw for each mention, so that n of them admit with chance 1 - (1 - p)^n.
                barred[numbers[missing[_random.random(len(missing)) < chance]]] = False
            bags.add_gradients(
                bags.COMBINER_CODES[feature.combiner],
                np.ones(len(numbers), np.int32) if feature.lengths is None else feature.lengths,
                bags.NO_WEIGHTS if feature.weights is None else feature.weights,
                ignored,
                values,
                of_keys,
                sums,
                reached,
            )
        if barred is not None:
            reached &= ~barred[stepped]
        stepped[stepped.nonzero()] = reached
        return stepped, _where(reached, sums)

    def _rows_before_step(self, written: Mask) -> Rows:
        table, upsert = self._table, self._update.upsert
        keys = self._keys[written]
        kept, upserted = self._kept[written], self._upserted[written]
        sources: list[tuple[Mask, Rows]] = []
        if kept.any():
            slots: Slots = self._slots[written][kept]
            sources.append((kept, Rows(keys[kept], *table.gather(slots))))
        if upsert:
            last = np.zeros(len(self._keys), np.intp)
            np.maximum.at(last, self._upserts, np.arange(len(self._upserts)))
            sources.append((upserted, table.fresh(upsert[last[self._upserted]])))
        if (new := ~kept & ~upserted).any() or not sources:
            sources.append((new, table.fresh(Rows(keys[new], table.initial_rows(keys[new])))))
        return _interleave(keys, sources)

    def _step(self, written: Mask, stepped: Mask, gradient: Floats, step: int) -> Rows:
        table, rate = self._table, self._update.learning_rate
        optimizer = table.spec.optimizer
        assert optimizer
        settings = optimizer.settings(optimizer.learning_rate if rate is None else rate, step)
        keys, stepped = self._keys[written], stepped[written]
        if stepped.all() and self._kept[written].all():
            return self._checked(Rows(keys, *table.step(self._slots[written], gradient, settings)))
        rows = self._rows_before_step(written)
        before = rows if stepped.all() else rows[stepped]
        after = self._checked(Rows(before.keys, *table.step_block(before, gradient, settings)))
        if stepped.all():
            return after
        return _interleave(keys, [(stepped, after), (~stepped, rows[~stepped])])

    def _checked(self, rows: Rows) -> Rows:
        for block in (rows.values, *rows.state.values()):
            if (at := bags.first_not_finite(block)) >= 0:
                row = at // block.shape[1]
                (key,) = rows.keys[row : row + 1].to_list(self._table.spec.key)
                raise Invalid(
                    "not_finite",
                    f"The step would leave key {quoted(key)} of table '{self._name}' with a value "
                    "that is not finite. Lower the gradient or learning rate, or clip them.",
                    "gradients",
                )
        return rows


def _where(mask: Mask, values: Stored) -> Stored:
    return values if mask.all() else values[mask]


def _interleave(keys: Keys, sources: Sequence[tuple[Mask, Rows]]) -> Rows:
    """Each source gives the rows that its mask marks."""
    first = sources[0][1]
    if len(sources) == 1:
        return Rows(keys, first.values, first.state)

    def merged(blocks: Sequence[Stored]) -> Stored:
        out = np.empty((len(keys), blocks[0].shape[1]), blocks[0].dtype)
        for (mask, _), block in zip(sources, blocks, strict=True):
            out[mask] = block
        return out

    state: Mapping[str, Floats] = {
        name: merged([rows.state[name] for _, rows in sources]) for name in first.state
    }
    return Rows(keys, merged([rows.values for _, rows in sources]), state)
