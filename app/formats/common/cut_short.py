"""Tells text that was cut inside its last number from text that only lacks a final newline.

That takes a file whose numbers are all padded to one length, as with `%.6f` or `%e`.
"""

import re

from app.formats.common.part import invalid_file
from tpu.errors import quoted

_SAMPLE_BYTES = 1 << 16
_FEWEST_NUMBERS = 8
_PADDED = re.compile(rb"[+-]?[0-9]+\.([0-9]{2,})([eE][+-][0-9]+)?")
_BEGUN = re.compile(rb"[+-]?[0-9]*(?:\.([0-9]*(?:[eE][+-]?[0-9]*)?))?")


def refuse_cut_number(earlier: bytes, last_line: bytes, line: int) -> None:
    """`earlier` is whole lines, and `last_line` has no ending."""
    separator = next((mark for mark in (b"\t", b";", b",") if mark in last_line), None)
    # The first line may be a header, or only the end of a row. The first cell may be a key.
    *others, last = [
        cell.strip().replace(b",", b".")
        for text in [*earlier[-_SAMPLE_BYTES:].splitlines()[1:], last_line]
        for cell in text.split(separator)[1:]
    ] or [b""]
    found = list(filter(None, map(_PADDED.fullmatch, others)))
    if len(others) < _FEWEST_NUMBERS or len(found) < len(others):
        return
    forms = {(len(number[1]), len(number[2] or b"")) for number in found}
    # A writer of the fewest digits gives no trailing zero, and may well end on a short number.
    is_padded = len(forms) == 1 and any(number[1].endswith(b"0") or number[2] for number in found)
    begun = _BEGUN.fullmatch(last)
    if is_padded and begun and len(begun[1] or b"") < sum(forms.pop()):
        raise invalid_file(
            f"Line {line}, the last, ends in {quoted(last.decode())}, with fewer digits than the "
            "numbers before it and no newline, so the file seems cut short. Send it again or, if "
            "it is whole, end it with a newline."
        )
