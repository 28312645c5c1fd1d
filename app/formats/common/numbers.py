"""Numbers from text or from any binary type, as finite float32."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.formats.common.arrow import as_numpy, first_true, first_uncastable
from app.formats.common.part import Arrow, Place, invalid_file
from tpu.arrays import Floats
from tpu.errors import Invalid, quoted

# No group captures: inside a possessive repeat, one makes Python 3.11's `re` raise SystemError.
NUMERAL = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
NUMBER = rf"(?:{NUMERAL}|[+-]?(?i:nan|inf|infinity))"
GAP = r"(?i:n/?a|<na>|null|none|nil|missing|\\N|#[a-z/0]+[!?]?)"
"""What languages, databases and spreadsheets write in place of a number."""


def to_float32(values: NDArray[Any], place: Place) -> Floats:
    with np.errstate(all="ignore"):
        floats = np.ascontiguousarray(values, np.float32)
    check_finite(floats, place, written=values)
    return floats


def check_finite(floats: Floats, place: Place, written: NDArray[Any] | None = None) -> None:
    finite = np.isfinite(floats)
    if not finite.all():
        row, column = divmod(int(finite.argmin()), floats.shape[1])
        value = (floats if written is None else written)[row, column]
        raise not_finite(place(row), str(value))


def not_finite(where: str, value: str) -> Invalid:
    return Invalid(
        "not_finite",
        f"{where} holds {value}, which is not a finite float32. Correct the row, or remove it.",
    )


def parse_numbers(cells: Arrow, dim: int, place: Place) -> NDArray[np.float64]:
    """Reads `dim` cells of text a row.

    By way of float64, so that a file gives the same bits here as through NumPy or pandas.
    """
    try:
        return _cast(cells, dim)
    except pa.ArrowInvalid:
        # Spreadsheets pad cells and typeset the minus sign.
        cells = pc.replace_substring(pc.utf8_trim_whitespace(cells), "\N{MINUS SIGN}", "-")
    try:
        return _cast(cells, dim)
    except pa.ArrowInvalid:
        at = first_uncastable(cells, pa.float64())
    cell = cells[at].as_py()
    raise invalid_file(
        f"{place(at // dim)} has {quoted(cell) if cell else 'nothing'} where number "
        f"{at % dim + 1} of {dim} should be. Write a number such as -0.25, or remove the row."
    )


def _cast(cells: Arrow, dim: int) -> NDArray[np.float64]:
    return as_numpy(cells.cast(pa.float64())).reshape(-1, dim)


def check_lengths(lengths: NDArray[Any], dim: int, place: Place) -> None:
    if (at := first_true(lengths != dim)) is not None:
        raise invalid_file(
            f"{place(at)} has a vector of length {lengths[at]}, where the file's have {dim}. "
            "Correct the row or, if the file was cut short, send it again."
        )
