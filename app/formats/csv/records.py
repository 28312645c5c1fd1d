"""Cuts CSV text into records and cells, with the number of each record's line.

Each block goes to the quickest library call that reads it rightly:

- With no quotes, pyarrow splits the lines. Its CSV reader would pay for every column.
- With quotes, pyarrow's CSV reader takes well-formed lines of one width.
- The `csv` module takes the rest. It alone counts lines, refuses a stray quote and allows rows of
  any width, but it makes a Python object of every cell.
"""

import csv
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from app.formats.common.arrow import any_match, as_numpy, offsets_from, text_of
from app.formats.common.part import Arrow, invalid_file
from app.formats.common.text import MAX_LINE_BYTES, lines_of, read_blocks
from tpu.arrays import Int64s, Mask
from tpu.errors import Invalid

# Past this, pyarrow's CSV reader is slower than the `csv` module.
_MOST_COLUMNS = 2048
# Stands at both ends of a quoted cell, to keep its spaces. `read_blocks` leaves none in the text.
_GUARD = "\r"

csv.field_size_limit(2 * MAX_LINE_BYTES)  # One cell may hold a whole vector.


@dataclass(frozen=True)
class Records:
    """Records that are not blank."""

    cells: Arrow
    """Without their quotes, or the spaces outside them."""
    padded: Mask
    """Which cells had spaces around them and no quotes."""
    starts: Int64s
    """Each record's first cell."""
    widths: Int64s
    filled: Int64s
    """How many cells each record has, up to its last that is not empty."""
    lines: Int64s

    def __len__(self) -> int:
        return len(self.lines)

    def row(self, at: int) -> list[str]:
        return list(self.cells[self.starts[at] : self.starts[at] + self.filled[at]].to_pylist())

    def only(self, chosen: Mask) -> "Records":
        return replace(
            self,
            starts=self.starts[chosen],
            widths=self.widths[chosen],
            filled=self.filled[chosen],
            lines=self.lines[chosen],
        )


def read_records(path: Path, encoding: str, separator: str) -> Iterator[Records]:
    """Some may be empty."""
    unfinished = b""
    for line, block in read_blocks(path, encoding):
        line -= unfinished.count(b"\n")
        block, unfinished = unfinished + block, b""
        if b'"' not in block:
            rows = pc.split_pattern(lines_of(block), separator)
            yield _records(rows, line + np.arange(len(rows)))
            continue
        text = _guarded(block, separator)
        if (records := _read_even(text, separator, line)) is not None:
            yield records
        elif open_lines := (yield from _read_uneven(text, separator, line)):
            unfinished = b"\n".join(block.split(b"\n")[-open_lines - 1 :])
            line += block.count(b"\n") - open_lines
            if len(unfinished) > MAX_LINE_BYTES:
                break
    if unfinished:
        raise _unclosed(line)


def _guarded(block: bytes, separator: str) -> bytes:
    """Drops the spaces around quoted cells, which no reader takes, and guards those inside."""
    if b" " not in block or not any_match(lines_of(block), ' "|" '):
        return block
    # The last cell may be open. With a function, other threads get their turns between matches.
    quoted_cell = re.compile(rf'([{separator}\n]) *+"([^"]*+(?:""[^"]*+)*+)(?:(") *|\Z)')
    guarded = quoted_cell.sub(
        lambda cell: f'{cell[1]}"{_GUARD}{cell[2]}' + (f'{_GUARD}"' if cell[3] else ""),
        "\n" + block.decode(),
    )
    return guarded[1:].encode()


def _read_even(text: bytes, separator: str, line: int) -> Records | None:
    """None unless each line that is not empty is a record, and all have one width."""
    lines = lines_of(text).view(pa.binary())
    filled = np.flatnonzero(as_numpy(pc.binary_length(lines)))
    cell = f'(?:"(?:[^"]|"")*"|[^"{separator}][^{separator}]*|)'
    if not pc.all(pc.match_substring_regex(lines, f"^{cell}(?:{separator}{cell})*$")).as_py():
        return None
    width = len(next(csv.reader([lines[filled[0]].as_py().decode()], delimiter=separator)))
    if width > _MOST_COLUMNS:
        return None
    names = list(map(str, range(width)))
    try:
        (table,) = pyarrow.csv.read_csv(
            pa.BufferReader(b"\n" + text),  # Or it would take a key's U+FEFF for a byte-order mark.
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(text) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        ).to_batches()
    except pa.ArrowInvalid:
        return None
    by_row = np.arange(width * len(filled)).reshape(width, -1).T.ravel()
    cells = pa.concat_arrays(table.columns).take(by_row)
    return _records(pa.FixedSizeListArray.from_arrays(cells, width), line + filled)


def _read_uneven(text: bytes, separator: str, line: int) -> Generator[Records, None, int]:
    """Returns how many lines at the end belong to a record whose quote is still open."""
    lines = [f"{one}\n" for one in text.decode().split("\n")[:-1]]
    # A reader that fails on the extra line has found an open quote, and not a stray one.
    reader = csv.reader([*lines, ""], delimiter=separator, strict=True)
    rows, numbers, used = [], [], 0
    with suppress(csv.Error):
        for row in reader:
            if row:
                rows.append(row)
                numbers.append(line + used)
            used = reader.line_num
    yield _records(pa.array(rows, pa.list_(pa.string())), np.array(numbers, np.int64))
    if used < reader.line_num <= len(lines):
        raise _unclosed(line + used)
    return max(0, len(lines) - used)


def _records(rows: Arrow, lines: Int64s) -> Records:
    """`rows` are lists of one cell or more."""
    cells, widths = rows.flatten(), as_numpy(pc.list_value_length(rows)).astype(np.int64)
    starts, padded = offsets_from(widths)[:-1], np.zeros(len(cells), np.bool_)
    if (text_of(cells)[0] <= ord(" ")).any():
        trimmed = pc.ascii_trim(cells, " ")
        padded = as_numpy(pc.binary_length(trimmed)) < as_numpy(pc.binary_length(cells))
        cells = pc.ascii_trim(trimmed, _GUARD)
    is_filled, filled = as_numpy(pc.binary_length(cells)) > 0, widths
    if not is_filled[starts + widths - 1].all():
        ends = np.where(is_filled, np.arange(1, len(cells) + 1), 0)
        filled = np.maximum.reduceat(ends, starts) - starts
    return Records(cells, padded, starts, widths, filled, lines).only(filled > 0)


def _unclosed(line: int) -> Invalid:
    return invalid_file(
        f"Line {line} opens a double quote that does not close at the end of a cell. Put such a "
        "cell in quotes and double those inside it or, if the file was cut short, send it again."
    )
