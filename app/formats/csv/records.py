"""Cuts CSV text into records and cells, with the number of each record's line.

Each block goes to the quickest library call that reads it rightly:

- With no quotes, pyarrow splits the lines. Its CSV reader would pay for every column.
- With quotes, pyarrow's CSV reader takes well-formed records of one width.
- The `csv` module takes the rest. It alone counts lines, refuses a stray quote and allows rows of
  any width, but it makes a Python object of every cell.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from app.formats.common.arrow import as_numpy, offsets_from, text_of
from app.formats.common.part import Arrow, invalid_file
from app.formats.common.text import MAX_LINE_BYTES, lines_of, read_blocks
from tpu.arrays import Int64s, Mask
from tpu.errors import Invalid

# Past this, pyarrow's CSV reader is slower than the `csv` module.
_MOST_COLUMNS = 2048
# Stands at both ends of a quoted cell, to keep its spaces. `read_blocks` leaves none in the text.
_GUARD = "\r"
_NEWLINE, _SPACE, _QUOTE = b'\n "'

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


class _Cut(NamedTuple):
    records: Records
    used_lines: int
    """Any lines after these start with a record whose quote has not closed."""
    has_stray_quote: bool = False


def read_records(path: Path, encoding: str, separator: str) -> Iterator[Records]:
    unfinished, line = b"", 1
    for _, block in read_blocks(path, encoding):
        block = unfinished + block
        if b'"' in block:
            text = _guarded(block, separator)
            cut = _cut_even(text, separator, line) or _cut_uneven(text, separator, line)
            unfinished = block.split(b"\n", cut.used_lines)[-1]
        else:
            rows = pc.split_pattern(lines_of(block), separator)
            cut = _Cut(_records(rows, line + np.arange(len(rows))), len(rows))
        if cut.records:
            yield cut.records
        line += cut.used_lines
        if cut.has_stray_quote or len(unfinished) > MAX_LINE_BYTES:
            raise _unclosed(line)
    if unfinished:
        raise _unclosed(line)


def _guarded(block: bytes, separator: str) -> bytes:
    """Drops the spaces around quoted cells, which neither reader takes, and guards those inside."""
    text = np.frombuffer(block, np.uint8)
    quotes = np.flatnonzero(text == _QUOTE)
    if _SPACE not in text[quotes - 1] and _SPACE not in text[quotes + 1]:
        return block
    edge = f"[{separator}\n]"
    quoted_cell = rf'({edge}) *+"([^"]*+(?:""[^"]*+)*+)(?:(")(?: +(?={edge}))?|\Z)'

    def guard(cell: re.Match[str]) -> str:  # Unlike a template, it gives other threads their turns.
        before, content, is_closed = cell.groups()
        return f'{before}"{_GUARD}{content}' + (f'{_GUARD}"' if is_closed else "")

    return re.sub(quoted_cell, guard, "\n" + block.decode())[1:].encode()


def _cut_even(block: bytes, separator: str, line: int) -> _Cut | None:
    """None unless all quotes are as RFC 4180 has them, and all records have one width."""
    text = np.frombuffer(block, np.uint8)
    quotes, newlines = np.flatnonzero(text == _QUOTE), np.flatnonzero(text == _NEWLINE)
    # pyarrow would drop a stray quote, and tells no line numbers.
    outside = text[np.append(quotes[::2] - 1, quotes[1::2] + 1)]
    last_lines = np.flatnonzero(quotes.searchsorted(newlines) % 2 == 0)
    if not np.isin(outside, [_QUOTE, _NEWLINE, ord(separator)]).all() or not len(last_lines):
        return None
    ends = newlines[last_lines] + 1
    has_text = np.diff(ends, prepend=0) > 1
    first = block[: ends[has_text.argmax()]].decode().strip("\n")
    try:
        names = list(map(str, range(len(next(csv.reader([first], delimiter=separator))))))
        if not 0 < len(names) <= _MOST_COLUMNS:
            return None
        table = pyarrow.csv.read_csv(
            pa.BufferReader(b"\n" + block[: ends[-1]]),  # Or it would drop a key's leading U+FEFF.
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 30),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except (csv.Error, pa.ArrowInvalid):
        return None
    (batch,) = table.combine_chunks().to_batches()
    by_row = np.add.outer(np.arange(len(batch)), np.arange(len(names)) * len(batch))
    cells = pa.concat_arrays(batch.columns).take(by_row.ravel())
    first_lines = np.append(0, last_lines[:-1] + 1)[has_text]
    rows = pa.FixedSizeListArray.from_arrays(cells, len(names))
    return _Cut(_records(rows, line + first_lines), int(last_lines[-1]) + 1)


def _cut_uneven(block: bytes, separator: str, line: int) -> _Cut:
    lines = io.BytesIO(block).readlines()
    # A reader that fails on the extra line has found an open quote, and not a stray one.
    reader = csv.reader(map(bytes.decode, [*lines, b""]), delimiter=separator, strict=True)
    rows, numbers, used = [], [], 0
    with suppress(csv.Error):
        for row in reader:
            if row:
                rows.append(row)
                numbers.append(line + used)
            used = reader.line_num
    records = _records(pa.array(rows, pa.list_(pa.string())), np.array(numbers, np.int64))
    return _Cut(records, min(used, len(lines)), has_stray_quote=reader.line_num <= len(lines))


def _records(rows: Arrow, lines: Int64s) -> Records:
    """`rows` are lists of one cell or more."""
    cells, widths = rows.flatten(), as_numpy(pc.list_value_length(rows)).astype(np.int64)
    starts, padded = offsets_from(widths)[:-1], np.zeros(len(cells), np.bool_)
    text, lengths = text_of(cells)
    if _SPACE in text:
        cells = pc.ascii_trim(cells, " ")
        padded = as_numpy(pc.binary_length(cells)) < lengths
    if ord(_GUARD) in text:
        cells = pc.ascii_trim(cells, _GUARD)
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
