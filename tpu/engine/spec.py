"""What a table is: its shape, keys, storage and training. Specs are immutable."""

import math
import re
import zlib
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from tpu.arrays import Floats
from tpu.engine.initializers import AnyInitializer, TruncatedNormal, Zeros
from tpu.engine.keys import KeyType
from tpu.engine.model import Model
from tpu.engine.optimizers import AnyOptimizer
from tpu.errors import Invalid, quoted
from tpu.executors.interface import MAX_SLOTS
from tpu.executors.row_format import Dtype, RowFormat

MAX_DIM = 16_384
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}"

MaxRows = Annotated[int, Field(ge=1, lt=2**63)]
TtlSeconds = Annotated[float, Field(gt=0, le=1e10)]
AdmitProbability = Annotated[float, Field(gt=0, le=1)]
WhenFull = Literal["error", "evict"]


def check_name(name: str, field: str | None = None) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise Invalid(
            "invalid_name",
            f"{quoted(name)} is not a valid name. Use 1 to 128 ASCII letters, digits, '_', '.' "
            "or '-', starting with a letter or digit.",
            field,
        )


class TableSpec(Model):
    dim: Annotated[int, Field(ge=1, le=MAX_DIM)]
    """Numbers in a row."""
    key: KeyType = "int64"
    """An `index` table holds rows 0 to `rows` - 1 from the start. The others grow."""
    rows: Annotated[int, Field(ge=1, le=MAX_SLOTS)] | None = None
    """For `index` tables only."""
    dtype: Dtype = "float32"
    """How rows are stored. `int8` adds a float32 scale and offset to each row."""
    initializer: AnyInitializer | None = None
    """Defaults to a truncated normal with an optimizer, and to zeros without one."""
    optimizer: AnyOptimizer | None = None
    """Without one, the table takes no gradients."""
    placement: Literal["auto", "host", "device"] = "auto"
    """`auto` is `host` on a lone CPU device, else `device`."""
    max_rows: MaxRows | None = None
    """A bound for a growing table."""
    when_full: WhenFull = "error"
    """At `max_rows`, refuse the write or evict the least recently written rows."""
    ttl_seconds: TtlSeconds | None = None
    """A growing table's rows are deleted soon after this long without a write."""
    admit_probability: AdmitProbability = 1.0
    """The chance, each time that gradients name a missing key, that it gets a row."""

    @property
    def row_format(self) -> RowFormat:
        return RowFormat(self.dtype, self.dim)

    @property
    def row_bytes(self) -> int:
        """A stored row with its optimizer state."""
        widths = self.optimizer.program(self.dim).state_widths if self.optimizer else ()
        return self.row_format.row_bytes + 4 * sum(width for _, width in widths)

    def initial_state(self, rows: Floats) -> dict[str, Floats]:
        state = self.optimizer.initial_state(rows) if self.optimizer else {}
        if not all(np.isfinite(values).all() for values in state.values()):
            rule = "A row is so large that its optimizer state overflows. Scale it down."
            raise Invalid("not_finite", rule)
        return state

    def with_defaults(self, table_name: str) -> Self:
        """The spec as it is stored, with nothing left to depend on the table's name."""
        initializer = self.initializer or (TruncatedNormal() if self.optimizer else Zeros())
        initializer = initializer.with_defaults(
            seed=zlib.crc32(table_name.encode()), scale=1 / math.sqrt(self.dim)
        )
        return self.model_copy(update={"initializer": initializer})

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.key == "index":
            if self.rows is None:
                raise _refusal("rows", "an index table needs rows")
            for name in ("max_rows", "ttl_seconds", "admit_probability"):
                if getattr(self, name) != TableSpec.model_fields[name].default:
                    raise _refusal(name, f"{name} is for growing tables, not for key 'index'")
        elif self.rows is not None:
            raise _refusal("rows", "rows is for key 'index'; bound a growing table with max_rows")
        if self.when_full == "evict" and self.max_rows is None:
            raise _refusal("when_full", "when_full 'evict' needs max_rows")
        if self.optimizer and self.dtype != "float32":
            raise _refusal("optimizer", f"an optimizer needs dtype 'float32', not '{self.dtype}'")
        if self.initializer and not self._holds(self.initializer.bound):
            raise _refusal("initializer", f"its values would overflow {self.dtype}; scale it down")
        return self

    def _holds(self, bound: float) -> bool:
        pair = RowFormat(self.dtype, 2)
        with np.errstate(over="ignore"):
            extremes = np.array([[-bound, bound]]).astype(np.float32)
        return bool(np.isfinite(pair.decode(pair.encode(extremes))).all())


class FieldRuleError(ValueError):
    """A rule over several fields, which blames one of them."""

    field: str


def _refusal(field: str, rule: str) -> FieldRuleError:
    error = FieldRuleError(rule)
    error.field = field
    return error
