"""Cuts CSV text into records and cells.

The `csv` module makes a Python object of every number while holding the GIL. pyarrow's reader
knows no line numbers, and takes a quote that never closes. So this does the cutting itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from app.formats.common.arrow import as_numpy, split, strings_from
from app.formats.common.kernels import NEWLINE, cut_csv
from app.formats.common.part import Arrow, invalid_file
from app.formats.common.text import MAX_LINE_BYTES, lines_of, read_blocks
from tpu.arrays import Int32s, Int64s, Mask
from tpu.errors import Invalid


@dataclass(frozen=True)
class Records:
    """Records that are not blank."""

    cells: Arrow
    """Without their quotes, or the spaces outside them."""
    padded: Mask
    """Which cells had spaces around them and no quotes."""
    starts: Int32s
    """Each record's first cell, then the number of cells."""
    filled: Int32s
    """How many cells each record has, up to its last that is not empty."""
    lines: Int64s

    def __len__(self) -> int:
        return len(self.lines)

    def row(self, at: int) -> list[str]:
        return list(self.cells[self.starts[at] : self.starts[at] + self.filled[at]].to_pylist())

    def from_line(self, line: int) -> "Records":
        at = int(np.searchsorted(self.lines, line))
        return Records(self.cells, self.padded, self.starts[at:], self.filled[at:], self.lines[at:])


def read_records(path: Path, encoding: str, separator: str) -> Iterator[Records]:
    unfinished, line = b"", 1
    for _, block in read_blocks(path, encoding):
        block = unfinished + block
        if plain := _plain_records(block, separator, line):
            yield plain
            line += len(plain)
            continue
        text = np.frombuffer(block, np.uint8)
        lines = np.count_nonzero(text == NEWLINE)
        most_cells = lines + np.count_nonzero(text == ord(separator))
        content, padded = np.empty(len(text), np.uint8), np.empty(most_cells, np.bool_)
        offsets, table = np.zeros(most_cells + 1, np.int32), np.zeros((3, lines + 1), np.int32)
        count, used, stray_quote = cut_csv(text, ord(separator), content, offsets, padded, table)
        starts, filled, line_offsets = table
        if count:
            cells = strings_from(content, offsets[: starts[count] + 1])
            numbers = line + line_offsets[:count].astype(np.int64)
            yield Records(cells, padded, starts[: count + 1], filled[:count], numbers)
        unfinished = block[used:]
        line += int(lines) - unfinished.count(NEWLINE)
        if stray_quote or len(unfinished) > MAX_LINE_BYTES:
            raise _unclosed(line)
    if unfinished:
        raise _unclosed(line)


def _plain_records(block: bytes, separator: str, line: int) -> Records | None:
    """Where there is no quote or space, and no line ends in an empty cell."""
    if b'"' in block or b" " in block:
        return None
    cells, starts = split(pc.ascii_rtrim(lines_of(block), "\n"), separator)
    if not as_numpy(pc.binary_length(cells.take(starts[1:] - 1))).all():
        return None
    lines = np.arange(line, line + len(starts) - 1)
    return Records(cells, np.zeros(len(cells), np.bool_), starts, np.diff(starts), lines)


def _unclosed(line: int) -> Invalid:
    return invalid_file(
        f"Line {line} opens a double quote that does not close at the end of a cell. Put such a "
        "cell in quotes and double those inside it or, if the file was cut short, send it again."
    )
