"""A whole vector written as text: `[1, 2]`, `[1. 2.]`, `(1, 2)`, `{1,2}` or `1 2`."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.formats.common.arrow import any_match, as_numpy, first_true
from app.formats.common.numbers import GAP, NUMBER, check_lengths, parse_numbers
from app.formats.common.part import Arrow, Place, invalid_file
from tpu.errors import Invalid

_NUMPY_SCALAR = r"np\.float[0-9]+\(([^()]*)\)"
"""How NumPy 2 prints each number of `list(vector)`."""
_AROUND_VECTORS = "[](){} \t\n"
is_bracketed = re.compile(
    rf"[\[({{]+\s*({NUMBER}|{_NUMPY_SCALAR})\s*([,\s].*|[\])}}]+)"
    rf"|[\[({{]\s*{GAP}(?:[,\s]+(?:{GAP}|{NUMBER}))++\s*[\])}}]",
    re.DOTALL,
).fullmatch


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
    vectors = _split(cells)
    try:
        check_lengths(as_numpy(pc.list_value_length(vectors)), dim, place)
        numbers = vectors.flatten()
        if any_match(cells, ", "):
            numbers = pc.ascii_ltrim(numbers, " ")
        return parse_numbers(numbers, dim, place)
    except Invalid:
        _refuse_printouts(trimmed, place)
        raise


def count_numbers(vector: str) -> int:
    return len(_split(pa.array([vector]))[0])


def _refuse_printouts(cells: Arrow, place: Place) -> None:
    if (at := first_true(pc.match_substring(cells, "..."))) is not None:
        raise invalid_file(
            f"{place(at)} has a vector that was printed with '...' in place of most of its "
            "numbers. Save the file again, with `.tolist()` on each vector."
        )
    if (at := first_true(pc.match_substring_regex(cells, r"^\([0-9]+, ?\["))) is not None:
        raise invalid_file(
            f"{place(at)} has a sparse Spark vector, printed as text. Save the column as parquet "
            "or jsonl, or through `vector_to_array`."
        )


def _split(cells: Arrow) -> Arrow:
    """Each cell's numbers, as a list of text."""
    if any_match(cells, r"np\."):
        cells = pc.replace_substring_regex(cells, _NUMPY_SCALAR, r"\1")
    inner = pc.ascii_trim(cells, _AROUND_VECTORS)
    has_commas = pc.match_substring_regex(inner, ",")
    if not pc.all(has_commas).as_py():
        spaced = pc.ascii_split_whitespace(inner)
        if not pc.any(has_commas).as_py():
            return spaced
        inner = pc.if_else(has_commas, inner, pc.binary_join(spaced, ","))
    return pc.split_pattern(inner, ",")
