"""Finds a spreadsheet's totals and subtotals. `total` is also a word, so the numbers decide."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.formats.common.arrow import as_numpy
from app.formats.common.part import Arrow, Place, ambiguous_file
from tpu.errors import quoted

_NAMES = (
    r"(?i)(^|[ -])((sub|grand)?total[se]?|sum|(zwischen)?summe|gesamt|(gesamt)?ergebnis|totaal"
    r"|suma|somme|итого|[合小总總][計计])($|[ :])"
)
# A spreadsheet saves numbers as it shows them, rounded, so a sum near zero may miss even this.
_TOLERANCE = 0.05
# Real subtotals show in the first few. Among thousands of such keys, one would match by chance.
_FIRST_TRIED = 8


class _Sum:
    def __init__(self) -> None:
        self._rows = 0
        self._sums: Any = 0.0

    def add(self, rows: int, sums: NDArray[Any]) -> None:
        self._rows += rows
        self._sums = self._sums + sums

    def is_near(self, row: NDArray[Any]) -> bool:
        near = np.count_nonzero(abs(row - self._sums) < _TOLERANCE * abs(self._sums))
        return bool(self._rows > 1 and 2 * near > np.count_nonzero(self._sums))


class Totals:
    """One pass over a file. With `warnings`, totals are reported there and not refused."""

    def __init__(self, warnings: list[str] | None) -> None:
        self._warnings = warnings
        # An earlier row with such a name may have been a subtotal, or a word.
        self._all, self._unnamed, self._group = _Sum(), _Sum(), _Sum()
        self._tried = 0
        self._top: tuple[str, str, NDArray[Any]] | None = None
        self._is_at_top = True

    @np.errstate(all="ignore")  # What is not finite is refused with its own message.
    def see(self, keys: Arrow, values: NDArray[Any], place: Place) -> None:
        is_named = as_numpy(pc.match_substring_regex(keys, _NAMES))
        named = np.flatnonzero(is_named)
        # A lone number often matches by chance. Subtotals then show by the grand total.
        most = _FIRST_TRIED if values.shape[1] > 1 else 0
        tried = named[: max(0, most - self._tried)].tolist()
        if is_named[-1] and len(named) > len(tried):
            tried.append(len(keys) - 1)
        if self._is_at_top and is_named[0]:
            self._top = place(0), keys[0].as_py(), values[0].copy()
        self._is_at_top = False
        self._tried += len(tried)
        start = 0
        for at in tried:
            self._add(values[start:at], is_named[start:at])
            if any(rows.is_near(values[at]) for rows in (self._all, self._unnamed, self._group)):
                self._report(place(at), keys[at].as_py(), "above")
            self._all.add(1, values[at])
            self._group, start = _Sum(), at + 1
        self._add(values[start:], is_named[start:])

    @np.errstate(all="ignore")
    def finish(self) -> None:
        if self._top and self._unnamed.is_near(self._top[2]):
            self._report(*self._top[:2], "below")

    def _add(self, values: NDArray[Any], is_named: NDArray[Any]) -> None:
        sums, named = values.sum(axis=0), values[is_named]
        self._all.add(len(values), sums)
        for rows in (self._unnamed, self._group):
            rows.add(len(values) - len(named), sums - named.sum(axis=0))

    def _report(self, where: str, key: str, side: str) -> None:
        found = f"{where} has the key {quoted(key)} and the sums of rows {side} it."
        if self._warnings is None:
            raise ambiguous_file(
                f"{found} If it is a line of totals, remove it; if a row, say key=string.", "key"
            )
        self._warnings.append(f"{found} It was kept, because of key=string.")
