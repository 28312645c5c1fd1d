"""Turns an optimizer's rule into one Numba loop, where NumPy would make a pass for each operation.

The rule is called once on stand-ins for its arrays, which write down what is done to them.
The loop reads each row where it is stored, and prefetches those ahead.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, cast

import numba
import numpy as np
import xxhash
from numpy.lib.mixins import NDArrayOperatorsMixin

from tpu.arrays import Floats
from tpu.executors.host import kernels
from tpu.executors.interface import StepProgram, StepRule
from tpu.native import array_at, kernel, reads, writes

_ROWS_AHEAD = 8


def fused(program: StepProgram) -> Callable[..., None]:
    """`step(settings, gradient, slots, *layouts, *new)`: the rows' first, then their state's."""
    one_a_row = tuple((name, width != program.dim) for name, width in program.state_widths)
    return _compile(program.rule, one_a_row, program.setting_names)


class _Trace:
    def __init__(self) -> None:
        self.of_row: list[str] = []
        """Statements that run once for each row: the loops of its sums."""
        self.of_number: list[str] = []
        """Statements that run for each number. Every loop has them all, and LLVM drops the idle."""

    def define(self, expression: str, *, wide: bool) -> "_Number":
        name = f"number{len(self.of_number)}"
        self.of_number.append(f"{name} = {expression}")
        return _Number(self, name, wide=wide)

    def loop(self, *last: str) -> list[str]:
        return ["for column in range(dim):", *_indented([*self.of_number, *last])]

    def row_sum(self, term: str) -> str:
        name = f"sum{len(self.of_row)}"
        self.of_row += [*self.loop(f"terms[column] = {term}"), f"{name} = total(terms)"]
        return name


class _Number(NDArrayOperatorsMixin):
    """Stands for an array, as the name of its number at `row` and `column`.

    One that is not `wide` has the same number in every column.
    """

    def __init__(self, trace: _Trace, name: str, *, wide: bool) -> None:
        self._trace, self.name, self.wide = trace, name, wide

    def _made_of(self, parts: Sequence[Any], form: str) -> "_Number":
        wide = any(isinstance(part, _Number) and part.wide for part in parts)
        return self._trace.define(form.format(*map(_source, parts)), wide=wide)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.signature:
            return NotImplemented
        return self._made_of(inputs, f"np.{ufunc.__name__}({'{}, ' * len(inputs)})")

    def __array_function__(
        self, function: Any, _types: Any, arguments: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        match function, len(arguments):
            case np.clip, 3 if not options:
                return self._made_of(arguments, "np.minimum(np.maximum({}, {}), {})")
            case np.where, 3:
                return self._made_of(arguments, "{1} if {0} else {2}")
            case np.sum | np.mean, 1 if options == {"axis": 1, "keepdims": True}:
                if not self.wide:
                    return self
                total, count = self._trace.row_sum(self.name), "dim" if function is np.mean else "1"
                return self._trace.define(f"{total} / np.float32({count})", wide=False)
        return NotImplemented

    def _not_in_place(self, _other: Any) -> Any:
        """Python then reads `a += b` as `a = a + b`, which is what it means in JAX."""
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = _not_in_place
    __ipow__ = __iand__ = __ior__ = __ixor__ = _not_in_place

    def __bool__(self) -> bool:
        raise TypeError("A rule cannot branch on an array or a setting. Use `xp.where`.")


@cache
def _compile(
    rule: StepRule, one_a_row: tuple[tuple[str, bool], ...], setting_names: tuple[str, ...]
) -> Callable[..., None]:
    """Not for each dim, since Numba never frees code."""
    # Only in a sum may LLVM reorder arithmetic, which it must do to vectorise one.
    total = numba.njit(_total, fastmath={"reassoc"}, _nrt=False)
    scope: dict[str, Any] = {**vars(kernels), "inf": np.inf, "total": total, "array_at": array_at}
    source = _write_out(rule, dict(one_a_row), setting_names)
    # Numba caches it as a function of this file, under a name that its source decides.
    exec(compile(source, __file__, "exec"), scope)
    step = scope["step"]
    step.__module__, step.__qualname__ = __name__, f"step_{xxhash.xxh64_hexdigest(source.encode())}"
    inputs, blocks = (reads("float32"), reads("float32", 2), reads("int32")), 1 + len(one_a_row)
    old, new = [reads("int64")] * blocks, [writes("float32", 2)] * blocks
    return cast(Callable[..., None], kernel(*inputs, *old, *new)(step))


def _write_out(rule: StepRule, one_a_row: Mapping[str, bool], setting_names: Sequence[str]) -> str:
    """Block 0 is the rows, and the others are their state."""
    trace, columns = _Trace(), ["0" if one else "column" for one in (False, *one_a_row.values())]
    rows, *state = (
        trace.define(f"old{at}[{column}]", wide=column != "0") for at, column in enumerate(columns)
    )
    settings = {
        name: _Number(trace, f"setting{at}", wide=False) for at, name in enumerate(setting_names)
    }
    gradient = trace.define("gradient[row, column]", wide=True)
    rows, new_state = rule(np, rows, dict(zip(one_a_row, state, strict=True)), gradient, settings)
    stores: dict[str, list[str]] = {"column": [], "0": []}
    for at, result in enumerate([rows, *(new_state[name] for name in one_a_row)]):
        stores[columns[at]].append(f"new{at}[row, {columns[at]}] = {_source(result)}")
    blocks = range(len(columns))
    finding = [
        line
        for at in blocks
        for line in (
            f"prefetch_row(layout{at}, geometry{at}, slots, row + {_ROWS_AHEAD})",
            f"address = row_address(layout{at}, geometry{at}, slots[row])",
            f"old{at} = array_at(address, dim, np.float32)",
        )
    ]
    body = [
        "dim = gradient.shape[1]",
        "terms = np.empty(dim, np.float32)",
        *(f"setting{at} = settings[{at}]" for at in range(len(settings))),
        *(f"geometry{at} = begin(layout{at}, slots)" for at in blocks),
        "for row in range(len(slots)):",
        *_indented([*finding, *trace.of_row, *trace.loop(*stores["column"]), *stores["0"]]),
    ]
    arrays = ", ".join(f"{kind}{at}" for kind in ("layout", "new") for at in blocks)
    return "\n".join([f"def step(settings, gradient, slots, {arrays}):", *_indented(body)])


def _total(terms: Floats) -> np.float32:
    total = np.float32(0)
    for at in range(len(terms)):
        total += terms[at]
    return total


def _source(value: Any) -> str:
    return value.name if isinstance(value, _Number) else f"np.float32({float(value)})"


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
