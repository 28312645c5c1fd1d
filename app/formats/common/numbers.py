"""Numbers from text or from any binary type, as finite float32."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.formats.common.arrow import as_numpy, first_true, first_uncastable, split
from app.formats.common.part import Arrow, Place, invalid_file
from tpu.arrays import Floats
from tpu.errors import Invalid, quoted

# No group captures: inside a possessive repeat, one makes Python 3.11's `re` raise SystemError.
NUMERAL = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
NUMBER = rf"(?:{NUMERAL}|[+-]?(?i:nan|inf|infinity))"
GAP = r"(?i:n/?a|<na>|null|none|nil|missing|\\N|#[a-z/0]+[!?]?)"
"""What languages, databases and spreadsheets write in place of a number."""
NUMPY_SCALAR = r"np\.float[0-9]+\(([^()]*)\)"
"""How NumPy 2 prints each number of `list(vector)`."""
_AROUND_VECTORS = "[](){} \t\n"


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


def _split_vectors(cells: Arrow) -> Arrow:
    """Each cell's numbers as a list of text: `[1, 2]`, `[1. 2.]`, `(1, 2)`, `{1,2}` or `1 2`."""
    if pc.any(pc.match_substring(cells, "np.")).as_py():
        cells = pc.replace_substring_regex(cells, NUMPY_SCALAR, r"\1")
    inner = pc.ascii_trim(cells, _AROUND_VECTORS)
    has_commas = pc.match_substring(inner, ",")
    if not pc.all(has_commas).as_py():
        spaced = pc.ascii_split_whitespace(inner)
        if not pc.any(has_commas).as_py():
            return spaced
        inner = pc.if_else(has_commas, inner, pc.binary_join(spaced, ","))
    return pc.split_pattern(pc.replace_substring(inner, ", ", ","), ",")


def parse_vectors(cells: Arrow, dim: int, place: Place) -> NDArray[np.float64]:
    """Reads one cell of text a row."""
    trimmed = pc.ascii_trim_whitespace(cells)
    for opener, closer in ("[]", "()", "{}"):
        unclosed = pc.xor(pc.starts_with(trimmed, opener), pc.ends_with(trimmed, closer))
        if (at := first_true(unclosed)) is not None:
            raise invalid_file(
                f"{place(at)} has a vector with only one of its brackets. If the file was cut "
                "short, send it again; in CSV, put the whole vector in double quotes."
            )
    # Nearly every file has plain numbers, and each search below is a pass over all its text.
    inner = pc.ascii_trim(cells, _AROUND_VECTORS)
    numbers, starts = split(
        inner, "," if len(inner) and b"," in inner[0].as_buffer().to_pybytes() else " "
    )
    if (np.diff(starts) == dim).all():
        with suppress(pa.ArrowInvalid):
            return _cast(numbers, dim)
    if (at := first_true(pc.match_substring(cells, "..."))) is not None:
        raise invalid_file(
            f"{place(at)} has a vector that was printed with '...' in place of most of its "
            "numbers. Save the file again, with `.tolist()` on each vector."
        )
    if (at := first_true(pc.match_substring_regex(trimmed, r"^\([0-9]+, ?\["))) is not None:
        raise invalid_file(
            f"{place(at)} has a sparse Spark vector, printed as text. Save the column as parquet "
            "or jsonl, or through `vector_to_array`."
        )
    vectors = _split_vectors(cells)
    check_lengths(as_numpy(pc.list_value_length(vectors)), dim, place)
    return parse_numbers(vectors.flatten(), dim, place)


def check_lengths(lengths: NDArray[Any], dim: int, place: Place) -> None:
    if (at := first_true(lengths != dim)) is not None:
        raise wrong_length(place(at), int(lengths[at]), dim)


def wrong_length(where: str, length: int, dim: int) -> Invalid:
    return invalid_file(
        f"{where} has a vector of length {length}, where the file's have {dim}. "
        "Correct the row or, if the file was cut short, send it again."
    )


def count_numbers(vector: str) -> int:
    return len(_split_vectors(pa.array([vector]))[0])
