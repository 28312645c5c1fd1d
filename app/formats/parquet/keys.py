"""A Parquet file of keys alone, such as those that an import deletes."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from app.formats.common.assembly import Assembly
from app.formats.common.choices import listed
from app.formats.common.interface import Contents, ReadOptions
from app.formats.common.part import Arrow, Batch, Part, invalid_file, rows_from
from app.formats.parquet.file import check_row_count, opened, plain_keys
from app.formats.parquet.schema import PANDAS_INDEX, key_type_of, pandas_range
from tpu.engine.rows import PIECE_BYTES
from tpu.errors import quoted

_MAGIC = b"PAR1"
_RANGE_AT_ONCE = 1 << 14


def open_keys(paths: Sequence[Path], options: ReadOptions) -> Contents:
    """`options.key` is the table's. Each key comes with one zero, so that parts join as usual."""
    if not all(path.stat().st_size for path in paths):
        raise invalid_file(
            "A file of keys has no bytes, which no finished Parquet file has. Write it again, with "
            "no rows if there is nothing to delete."
        )
    return Assembly(_open_part, paths, options, is_text=False).contents()


def _open_part(path: Path, options: ReadOptions) -> Part:
    with path.open("rb") as start:
        if start.read(len(_MAGIC)) != _MAGIC:
            raise invalid_file(
                "A file of keys is Parquet, whatever the table's `format`, and this one is not. "
                "Save the keys as Parquet with one column."
            )
    with opened(path) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
        index, numbers = pandas_range(schema, rows if schema.names else None)
        if not rows or not schema.names:  # The column of an empty file may have any type.
            return Part(dim=1, key=options.key, batches=partial(_of_range, numbers))
        column = _only_column(schema if index is None else schema.append(pa.field(index, "int64")))
    key_bytes = options.max_key_bytes if key_type_of(column.type) == "string" else 8

    def batches() -> Iterator[Batch]:
        step, seen = max(1, PIECE_BYTES // key_bytes), 0
        with opened(path) as file:
            for table in file.iter_batches(step, columns=[column.name], use_threads=False):
                yield _batch(plain_keys(table[0]), seen)
                seen += len(table)
            check_row_count(file, seen)

    return Part(dim=1, key=options.key, batches=batches)


def _of_range(numbers: range) -> Iterator[Batch]:
    for first in range(0, len(numbers), _RANGE_AT_ONCE):
        yield _batch(pa.array(numbers[first : first + _RANGE_AT_ONCE], pa.int64()), first)


def _batch(keys: Arrow, first: int) -> Batch:
    zeros = partial(np.zeros, (len(keys), 1), np.float32)
    return Batch(keys=keys, values=zeros, place=rows_from(first))


def _only_column(schema: Arrow) -> Arrow:
    """pandas adds the row numbers of a frame that has been filtered."""
    columns = [column for column in schema if column.name != PANDAS_INDEX] or list(schema)
    if len(columns) != 1:
        raise invalid_file(
            f"A file of keys has one column, and this one has {listed(schema.names)}. "
            "Save the keys alone."
        )
    (column,) = columns
    if key_type_of(column.type) is None:
        floats = " Floats round large ids." if pa.types.is_floating(column.type) else ""
        raise invalid_file(
            f"The column {quoted(column.name)} holds {quoted(str(column.type))}.{floats} "
            "Save the keys as integers or text."
        )
    return column
