"""word2vec, fastText and GloVe text: a key and its numbers a line, under an optional `rows dim`."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.formats.common.arrow import as_numpy, first_true, offsets_from, text_of
from app.formats.common.choices import names_a_key
from app.formats.common.export_order import keyed_floats
from app.formats.common.interface import Export, ReadOptions
from app.formats.common.numbers import GAP, NUMBER, NUMERAL, check_lengths, parse_numbers
from app.formats.common.part import (
    Arrow,
    Batch,
    Part,
    ambiguous_file,
    check_dim,
    empty_part,
    invalid_file,
    lines_at,
)
from app.formats.common.text import Lines, numbered_lines, read_lines, skipped_title
from tpu.arrays import Floats
from tpu.errors import Invalid, quoted

IS_TEXT = True
_SAMPLE_LINES = 20
_NUMBERS_PER_WRITE = 1 << 18
_SPACE = r"[ \t\v\f]"
_HEADER = re.compile(rf"([0-9]{{1,18}}){_SPACE}+([0-9]{{1,18}})")
_is_number = re.compile(NUMBER).fullmatch
_is_gap = re.compile(GAP).fullmatch


@dataclass(frozen=True)
class _Layout:
    dim: int
    last_skipped_line: int
    promised_rows: int | None


def open_part(path: Path, options: ReadOptions) -> Part:
    sample = list(islice(numbered_lines(path, options.encoding), _SAMPLE_LINES))
    if not sample:
        return empty_part()
    warnings: list[str] = []
    layout = _find_layout(sample, options, warnings)
    check_dim(layout.dim)

    def batches() -> Iterator[Batch]:
        rows = 0
        for block in read_lines(path, options.encoding):
            if lines := block.after(layout.last_skipped_line):
                rows += len(lines)
                yield _split(lines, layout.dim, warnings)
        if layout.promised_rows not in (None, rows):
            raise invalid_file(
                f"Line {layout.last_skipped_line} says that {layout.promised_rows} rows follow, "
                f"but {rows} do. If the file was cut short, send it again; else correct that line."
            )

    return Part(dim=layout.dim, key="string", batches=batches, warnings=warnings)


def write(path: Path, export: Export) -> None:
    step = max(1, _NUMBERS_PER_WRITE // export.spec.dim)
    with path.open("wb") as file:
        file.write(f"{export.rows} {export.spec.dim}\n".encode())
        for keys, values in keyed_floats(export, path.parent):
            words = keys.cast(pa.string())
            _check_writable(words)
            for start in range(0, len(values), step):
                lines = _format_lines(words[start : start + step], values[start : start + step])
                file.write(text_of(lines)[0].data)


def _find_layout(sample: list[tuple[int, str]], options: ReadOptions, notes: list[str]) -> _Layout:
    fields = [re.split(f"{_SPACE}+", text) for _, text in sample]
    widths = [len(list(takewhile(_is_number, reversed(line[1:])))) for line in fields]
    if not any(widths):
        raise invalid_file(
            f"Line {sample[0][0]}, {quoted(sample[0][1])}, is not a key and then numbers, with "
            "spaces between and decimal points. For commas or semicolons, use the format csv."
        )
    for at, (number, text) in enumerate(sample):
        if not (header := _HEADER.fullmatch(text)):
            continue
        rows, dim = int(header[1]), int(header[2])
        # In a table of single numbers, `7 3` is a row.
        is_row = options.dim == 1 and dim != 1
        is_under_titles = max(widths[:at], default=0) < dim <= max(widths[at + 1 :], default=0)
        if not is_row and (at == 0 or is_under_titles):
            notes += [skipped_title(*title) for title in sample[:at]]
            return _Layout(dim, number, rows)
    usual = Counter(filter(None, widths)).most_common(1)[0][0]
    titles = len(list(takewhile(_is_title, fields)))
    notes += [skipped_title(*title) for title in sample[:titles]]
    if options.key is None and all(_is_fraction(line[0]) for line in fields[titles:]):
        raise ambiguous_file(
            f"Line {sample[titles][0]} and those after it start with a fraction, so the file "
            "seems to have no keys. Save a bare matrix as npy, or set `key` to 'string'.",
            "key",
        )
    if _numbers_its_columns(fields[titles], fields[titles + 1 :]):
        raise ambiguous_file(
            f"Line {sample[titles][0]}, {quoted(sample[titles][1])}, counts up, so it could be a "
            "header or a row. If it is a header, remove it; if it is a row, move it down."
        )
    return _Layout(usual, sample[titles][0] - 1, None)


def _is_title(fields: list[str]) -> bool:
    """With no header, only a line without any number is surely one. `a None None` is a row."""
    rest = fields[1:]
    return not any(map(_is_number, rest)) and not (rest and all(map(_is_gap, rest)))


def _numbers_its_columns(first: list[str], rest: list[list[str]]) -> bool:
    """As pandas does with `to_csv(sep=" ")`: `word 0 1 2`."""
    name, *numbers = first
    return (
        numbers == list(map(str, range(len(numbers))))
        and len(numbers) >= (2 if names_a_key(name) else 4)
        and any(_is_fraction(field) for line in rest for field in line[1:])
    )


def _is_fraction(text: str) -> bool:
    return "." in text and _is_number(text) is not None


def _split(lines: Lines, dim: int, warnings: list[str]) -> Batch:
    place = lines_at(lines.numbers)
    # From the right, since a key may hold spaces.
    rows = pc.ascii_split_whitespace(lines.texts, max_splits=dim, reverse=True)
    check_lengths(as_numpy(pc.list_value_length(rows)) - 1, dim, place)
    fields = rows.flatten()
    keys = fields.take(np.arange(0, len(fields), dim + 1))
    if (at := first_true(pc.match_substring_regex(keys, _SPACE))) is not None:
        _check_phrases(keys, lines, dim)
        if not warnings or not warnings[-1].endswith("spaces."):
            warnings.append(f"{place(at)} has the first key that holds spaces.")
    is_value = np.ones((len(lines), dim + 1), np.bool_)
    is_value[:, 0] = False
    cells = fields.filter(is_value.ravel())
    return Batch(keys=keys, values=partial(parse_numbers, cells, dim, place), place=place)


def _check_phrases(keys: Arrow, lines: Lines, dim: int) -> None:
    at = first_true(pc.match_substring_regex(keys, rf"{_SPACE}{NUMERAL}({_SPACE}|$)"))
    if at is not None:
        raise ambiguous_file(
            f"Line {lines.numbers[at]} has {quoted(keys[at].as_py())} before its last {dim} "
            "numbers: either the row is too long, or its key holds a space and a number. "
            "Correct the row, or keep such keys in csv, jsonl or parquet."
        )


def _check_writable(words: Arrow) -> None:
    if (at := first_true(pc.match_substring_regex(words, r"^$|[\x00\t-\r ]"))) is not None:
        raise Invalid(
            "cannot_export",
            f"The key {quoted(words[at].as_py())} is empty or holds white space or a zero byte, "
            "which word2vec text cannot. Export the table as parquet or safetensors.",
            "format",
        )


def _format_lines(words: Arrow, values: Floats) -> Arrow:
    """Each number has the fewest digits that give its float32 back."""
    numbers = pa.array(values.ravel()).cast(pa.string())
    offsets = offsets_from(np.full(len(values), values.shape[1])).astype(np.int32)
    vectors = pc.binary_join(pa.ListArray.from_arrays(offsets, numbers), " ")
    return pc.binary_join_element_wise(words, " ", vectors, "\n", "")
