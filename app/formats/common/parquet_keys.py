"""A Parquet file of keys alone, such as those that an import deletes."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from app.formats.common.assembly import assemble
from app.formats.common.choices import listed
from app.formats.common.interface import Contents, ReadOptions
from app.formats.common.parquet_file import check_row_count, opened, plain_keys
from app.formats.common.parquet_schema import PANDAS_INDEX, key_type_of
from app.formats.common.part import Arrow, Batch, Part, invalid_file, rows_from
from tpu.engine.rows import PIECE_BYTES
from tpu.errors import quoted


def open_keys(paths: Sequence[Path], options: ReadOptions) -> Contents:
    """`options.key` is the table's. Each key comes with one zero, so that parts join as usual."""
    if not all(path.stat().st_size for path in paths):
        raise invalid_file(
            "A file of keys has no bytes, which no finished Parquet file has. Write it again, with "
            "no rows if there is nothing to delete."
        )
    return assemble(_open_part, paths, options, is_text=False)


def _open_part(path: Path, options: ReadOptions) -> Part:
    with opened(path) as file:
        if not file.metadata.num_rows:  # Its column may have any type, or be absent.
            return Part(dim=1, key=options.key, batches=lambda: iter(()))
        column = _only_column(file.schema_arrow)
    key_bytes = options.max_key_bytes if key_type_of(column.type) == "string" else 8

    def batches() -> Iterator[Batch]:
        step, seen = max(1, PIECE_BYTES // key_bytes), 0
        with opened(path) as file:
            for table in file.iter_batches(step, columns=[column.name], use_threads=False):
                zeros = partial(np.zeros, (len(table), 1), np.float32)
                yield Batch(keys=plain_keys(table[0]), values=zeros, place=rows_from(seen))
                seen += len(table)
            check_row_count(file, seen)

    return Part(dim=1, key=options.key, batches=batches)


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
