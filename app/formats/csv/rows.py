"""Turns records into checked keys and numbers, once the layout is known."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.formats.common.arrow import as_numpy, first_true, text_of
from app.formats.common.key_column import missing_key
from app.formats.common.numbers import parse_numbers
from app.formats.common.part import Arrow, Batch, Place, ambiguous_file, invalid_file, lines_at
from app.formats.common.text_vectors import parse_vectors
from app.formats.csv.layout import Layout
from app.formats.csv.records import Records
from app.formats.csv.totals import Totals
from tpu.errors import quoted


class RowReader:
    """One pass over a file."""

    def __init__(self, layout: Layout, totals: Totals, warnings: list[str]) -> None:
        self._layout = layout
        self._totals = totals
        self._warnings = warnings
        self._trimmed_a_key = False
        self._decimal_marks: dict[str, str] = {}

    def batch(self, records: Records) -> Batch:
        place = lines_at(records.lines)
        self._check_widths(records, place)
        keys = None
        if self._layout.key_column is not None:
            keys = self._keys(records, self._layout.key_column, place)
        if self._layout.header:
            self._refuse_second_header(records, place)
        return Batch(keys=keys, values=partial(self._values, records, keys, place), place=place)

    def _check_widths(self, records: Records, place: Place) -> None:
        width = self._layout.width
        if (at := first_true((records.widths < width) | (records.filled > width))) is not None:
            raise invalid_file(
                f"{place(at)} has {records.filled[at]} cells, where the file's first row or header "
                f"has {width}. Correct or remove the line, put double quotes around a cell that "
                f"holds {quoted(self._layout.separator)} or, if the file was cut short, send it "
                "again."
            )

    def _refuse_second_header(self, records: Records, place: Place) -> None:
        """Files that were joined end to end repeat it, and `word,0,1` would pass for a row."""
        header = self._layout.header
        last_cells = records.cells.take(records.starts + len(header) - 1)
        starts = records.cells.take(records.starts)
        alike = pc.and_(pc.ends_with(starts, header[0]), pc.equal(last_cells, header[-1]))
        for at in as_numpy(pc.indices_nonzero(alike)).tolist():
            first, *rest = records.row(at)
            if [first.removeprefix("\ufeff"), *rest] == header:
                raise invalid_file(
                    f"{place(at)} repeats the header. Remove it or, if files were joined, import "
                    "them as a folder of parts."
                )

    def _keys(self, records: Records, column: int, place: Place) -> Arrow:
        positions = records.starts + column
        keys = records.cells.take(positions)
        if (at := first_true(as_numpy(pc.binary_length(keys)) == 0)) is not None:
            raise missing_key(place(at))
        swallowed_rows = pc.match_substring_regex(keys, rf"{self._layout.separator}.*[0-9]\n")
        if (at := first_true(swallowed_rows)) is not None:
            raise ambiguous_file(
                f"{place(at)} opens a double quote that takes whole rows into one key: "
                f"{quoted(keys[at].as_py())}. Put such keys in quotes, and double those inside."
            )
        if not self._trimmed_a_key and (at := first_true(records.padded[positions])) is not None:
            self._trimmed_a_key = True
            self._warnings.append(
                f"{place(at)} has the first key with spaces around it, which were dropped. "
                "To keep them, put keys in double quotes."
            )
        return keys

    def _values(self, records: Records, keys: Arrow | None, place: Place) -> NDArray[Any]:
        values = self._numbers(records, place)
        if keys is not None:
            self._totals.see(keys, values, place)
        return values

    def _numbers(self, records: Records, place: Place) -> NDArray[Any]:
        layout = self._layout
        positions = records.starts[:, np.newaxis] + np.array(layout.value_columns)
        cells = records.cells.take(positions.ravel())
        if layout.whole_vectors:
            return parse_vectors(cells, layout.dim, place)
        if layout.separator != ",":
            cells = self._with_decimal_points(cells, place)
        return parse_numbers(cells, layout.dim, place)

    def _with_decimal_points(self, cells: Arrow, place: Place) -> Arrow:
        """In a file that has both marks, one of them may be grouping thousands."""
        marks = self._decimal_marks
        for mark in ",.":
            if mark not in marks and ord(mark) in text_of(cells)[0]:
                at = first_true(pc.match_substring(cells, mark)) or 0
                marks[mark] = f"{place(at // self._layout.dim)} has {quoted(cells[at].as_py())}"
        if len(marks) == 2:
            raise ambiguous_file(
                f"The numbers hold both commas and points. {marks[',']}. {marks['.']}. "
                "Save them with one decimal mark, and no grouping of thousands."
            )
        return pc.replace_substring(cells, ",", ".") if "," in marks else cells
