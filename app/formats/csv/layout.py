"""Works out from a CSV file's first records its separator, titles and header."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from app.formats.common.choices import listed, names_a_key
from app.formats.common.interface import ReadOptions
from app.formats.common.part import ambiguous_file, check_dim, invalid_file
from app.formats.common.text import skipped_title
from app.formats.common.text_vectors import count_numbers
from app.formats.csv.cells import Row, holds_data, is_fraction, is_integer, is_number, is_vector
from app.formats.csv.columns import Columns
from app.formats.csv.records import read_records
from tpu.engine.spec import MAX_DIM
from tpu.errors import Invalid, forget_frames, quoted

_SEPARATORS = "\t;,"
"""A tie goes to the first, since commas also turn up inside numbers and vectors."""
_SAMPLE_RECORDS = 40
_MAX_CELLS = 2 * MAX_DIM


@dataclass(frozen=True, kw_only=True)
class Layout:
    separator: str
    first_line: int
    """Of the first row."""
    header: list[str]
    """Empty if there is none."""
    width: int
    key_column: int | None
    value_columns: list[int]
    whole_vectors: bool
    """The one value column holds a vector a cell."""
    dim: int


def find_layout(path: Path, options: ReadOptions, warnings: list[str]) -> Layout | None:
    """None if the file has no rows."""
    separator, sample = _choose_separator(path, options.encoding)
    titles, header, body = _split_off_header(sample, options)
    if not body:
        return None
    warnings += [skipped_title(title.line, separator.join(title.cells)) for title in titles]
    width = len(header or body[0].cells)
    columns = Columns(header, body, width)
    key, values, whole_vectors = columns.choose(options, warnings)
    return Layout(
        separator=separator,
        first_line=body[0].line,
        header=header,
        width=width,
        key_column=key,
        value_columns=values,
        whole_vectors=whole_vectors,
        dim=count_numbers(columns.cells(values[0])[0]) if whole_vectors else len(values),
    )


def _choose_separator(path: Path, encoding: str) -> tuple[str, list[Row]]:
    samples: dict[str, list[Row]] = {separator: [] for separator in _SEPARATORS}
    faults: dict[str, Invalid] = {}
    for separator, sample in samples.items():
        try:
            for records in islice(read_records(path, encoding, separator), 2):
                for at in range(min(len(records), _SAMPLE_RECORDS - len(sample))):
                    if records.filled[at] > _MAX_CELLS:
                        check_dim(int(records.filled[at]) - 1)
                    sample.append(Row(int(records.lines[at]), records.row(at)))
                if len(sample) == _SAMPLE_RECORDS:
                    break
        except Invalid as fault:
            forget_frames(fault)
            faults[separator] = fault

    def fit(separator: str) -> tuple[int, bool, int]:
        rows = [row.cells for row in samples[separator]]
        split = [cells for cells in rows if len(cells) > 1]
        whole = sum(len(cells) == 1 and _is_one_list(cells[0]) for cells in rows)
        data = sum(map(holds_data, split)) + whole
        return data, bool(data) and separator not in faults, 0 if data else len(split)

    best = max(_SEPARATORS, key=fit)
    if faults and not fit(best)[0]:
        raise faults.get(best) or faults.popitem()[1]
    return best, samples[best]


def _is_one_list(cell: str) -> bool:
    """Not `[1 2],7`, which is a whole line that the wrong separator left in one piece."""
    return is_vector(cell) and cell[0] == "[" and not cell.partition("]")[2].strip("] ")


def _split_off_header(
    sample: list[Row], options: ReadOptions
) -> tuple[list[Row], list[str], list[Row]]:
    """The titles, the column names if any, and the rows."""
    start = next((at for at, row in enumerate(sample) if holds_data(row.cells)), None)
    if start is None:
        if len(sample) > 1 or (sample and len(sample[0].cells) == 1):
            raise invalid_file(
                f"Line {sample[-1].line}, like those before it, has no numbers after a comma, "
                f"tab or semicolon: {listed(sample[-1].cells)}. If spaces separate them, use the "
                "format word2vec. Otherwise save plain numbers, with one of those separators."
            )
        return [], [], []
    # A title such as "Exported,2024" passes for a row until a wider header follows it.
    for at in range(start + 1, len(sample) - 1):
        above, cells, below = sample[:at], sample[at].cells, sample[at + 1].cells
        is_wider = max(len(row.cells) for row in above) < len(cells) == len(below)
        if is_wider and not holds_data(cells) and holds_data(below):
            return above, cells, sample[at + 1 :]
    _refuse_blank_rows(sample[:start], sample[start])
    first, *rest = sample[start:]
    above = sample[:start]
    names = above[-1].cells if above else []
    if len(names) == len(first.cells) and all(names[1:]):
        return above[:-1], names, sample[start:]
    if _numbers_its_columns(first, rest, options):
        return above, first.cells, rest
    if len(names) < 2:
        return above, [], sample[start:]
    if len(names) == len(first.cells) - 1 and not names_a_key(names[0]):
        names = ["", *names]  # R leaves the column of row names out of the header.
    return above[:-1], names, sample[start:]


def _refuse_blank_rows(above: list[Row], first: Row) -> None:
    """A key with no numbers looks like a title, unless it is under a header or one of integers."""
    if not above or len(above[-1].cells) >= len(first.cells) > 1:
        return
    # Under two levels of column names, pandas gives the index's name a line of its own.
    if [len(row.cells) for row in above[-3:]] == [len(first.cells), len(first.cells), 1]:
        above = above[:-1] if above[-2].cells[0] == above[-3].cells[0] == "" else above
    for at, row in enumerate(above):
        is_under_header = at and len(above[at - 1].cells) == len(first.cells) > len(row.cells)
        is_keyed = len(row.cells) == 1 and is_integer(row.cells[0]) and is_integer(first.cells[0])
        if is_keyed or (is_under_header and len(above[-1].cells) == 1):
            raise invalid_file(
                f"Line {row.line} has {listed(row.cells)} and no numbers. If it is a row, give it "
                "its vector; if not, remove it."
            )


def _numbers_its_columns(first: Row, rest: list[Row], options: ReadOptions) -> bool:
    """Whether this is a header such as pandas writes for unnamed columns: `word,0,1,2`."""
    filled = [at for at, cell in enumerate(first.cells) if cell]
    cells = first.cells[: filled[-1] + 1]
    if not all(cells[filled[0] :]):  # Only columns at the left go without a name.
        return False
    if any(map(is_vector, cells)):
        return False
    numbers = [cell for cell in cells if is_number(cell)]
    names = [cell for cell in cells if not is_number(cell)]
    from_zero = numbers == list(map(str, range(len(numbers))))
    from_one = numbers == list(map(str, range(1, len(numbers) + 1)))
    if not numbers or not (from_zero or from_one):
        return _is_formatted_header(first, names, numbers, options)
    if "" in names or options.key_column in names or len(names) > 1:
        return from_zero or names[0] == "" or options.key_column in names
    if from_zero and names and names_a_key(names[0]):
        return True
    if not any(is_fraction(cell) for row in rest for cell in row.cells):
        return False
    if not names and from_zero and not all(is_integer(row.cells[0]) for row in rest):
        return True
    if len(numbers) < (2 if names and from_zero else 4):
        return False
    if names and names_a_key(names[0]):
        return True
    raise _header_or_row(first, names)


def _is_formatted_header(
    first: Row, names: list[str], numbers: list[str], options: ReadOptions
) -> bool:
    """A spreadsheet's number format reaches the header too: `id,0.00,1.00`."""
    if not (names and _counts_up(numbers)):
        return False
    if options.key_column not in names and names_a_key(names[0]):
        raise _header_or_row(first, names)
    return options.key_column in names


def _counts_up(cells: list[str]) -> bool:
    try:
        numbers = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return False
    return len(numbers) > 1 and any(numbers == [*range(at, at + len(numbers))] for at in (0, 1))


def _header_or_row(first: Row, names: list[str]) -> Invalid:
    remedy = f"set `key_column` to {quoted(names[0])}" if names else "remove it"
    return ambiguous_file(
        f"Line {first.line} counts up ({listed(first.cells[:4])}), so it could be a header or a "
        f"row. If it is a header, {remedy}; if it is a row, put a header above it.",
        "key_column",
    )
