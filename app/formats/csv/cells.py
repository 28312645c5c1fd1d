"""What a CSV cell looks like, for working out a file's layout."""

import re
from typing import NamedTuple

from app.formats.common.numbers import GAP, NUMBER, NUMERAL
from app.formats.common.text_vectors import is_bracketed

_COMMA_NUMERAL = r"[+-]?[0-9]+,[0-9]+([eE][+-]?[0-9]+)?"
is_number = re.compile(rf"\s*\N{{MINUS SIGN}}?({NUMBER}|{_COMMA_NUMERAL})\s*").fullmatch
is_integer = re.compile(r"-?[0-9]+").fullmatch
is_whole = re.compile(r"[+-]?[0-9]+([.,]0*)?").fullmatch
is_fraction = re.compile(r"[+-]?[0-9]*[.,][0-9]+([eE][+-]?[0-9]+)?").fullmatch
_is_gap = re.compile(GAP).fullmatch
_is_void = re.compile(rf"[\[{{]\s*+{GAP}?\s*[\]}}]").fullmatch
_is_negative_in_brackets = re.compile(rf"\({NUMERAL}\)").fullmatch
is_wording = re.compile(r"[^-+.(0-9\N{MINUS SIGN}].*", re.DOTALL).fullmatch
_is_listed = re.compile(rf"{NUMERAL}(?:[,\s]+{NUMBER})++").fullmatch


class Row(NamedTuple):
    line: int
    cells: list[str]


def is_vector(cell: str) -> bool:
    if _is_negative_in_brackets(cell):
        return False
    return bool(is_bracketed(cell) or (_is_listed(cell) and not is_number(cell)))


def is_gap(cell: str) -> bool:
    """It stands for no number, or for no vector."""
    return bool(_is_gap(cell) or _is_void(cell)) or cell.lower() == "nan"


def holds_data(cells: list[str]) -> bool:
    if is_bracketed(cells[0]) or is_fraction(cells[0]):
        return True
    kinds = is_number, is_bracketed, _is_listed, is_gap
    return any(is_kind(cell) for cell in cells[1:] for is_kind in kinds)
