"""Parquet: a key column, and either a column of vectors or one column a number."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from app.formats.common import spark
from app.formats.common.arrow import as_numpy, first_true
from app.formats.common.binary import FileArray, rows_per_piece
from app.formats.common.choices import ignored_columns
from app.formats.common.csv_cells import is_bracketed
from app.formats.common.export_order import keyed_floats
from app.formats.common.interface import Export, ReadOptions
from app.formats.common.numbers import check_lengths, count_numbers, parse_vectors, to_float32
from app.formats.common.parquet_file import check_row_count, opened, plain_keys, refusing_damage
from app.formats.common.parquet_schema import (
    choose_columns,
    is_matrix,
    is_number,
    is_text,
    key_type_of,
    pandas_range,
)
from app.formats.common.part import (
    Arrow,
    Batch,
    Part,
    Place,
    ambiguous_file,
    check_dim,
    empty_part,
    invalid_file,
    rows_from,
)
from tpu.engine.spec import MAX_DIM
from tpu.errors import quoted

CHOICES = ("key_column", "value_column")
_MAX_BATCH_ROWS = 8192
_FEW_ROWS = 4096
_SAMPLE_ROWS = 40


def open_part(path: Path, options: ReadOptions) -> Part:
    with opened(path) as file:
        schema = file.schema_arrow
        range_name, key_range = pandas_range(schema, file.metadata.num_rows)
        if range_name is not None:
            schema = schema.append(pa.field(range_name, pa.int64()))
        key_name, value_names = choose_columns(schema, options)
        if range_name in value_names:
            raise invalid_file(
                f"The keys could be the index {quoted(range_name)}. Make it a column, or drop it."
            )
        value_type = schema.field(value_names[0]).type
        if is_number(value_type):
            dim = len(value_names)
        elif file.metadata.num_rows:
            dim = _first_length(file, value_names[0])
        elif pa.types.is_fixed_size_list(value_type):
            dim = value_type.list_size
        else:
            return empty_part()
        check_dim(dim)
        key = "index" if key_name is None else key_type_of(schema.field(key_name).type)
        warnings = []
        if is_number(value_type) and options.value_column is None:
            used = key_name, range_name, *value_names
            warnings = _left_out(file, [field for field in schema if field.name not in used])

    def batches() -> Iterator[Batch]:
        has_key_column = key_name not in (None, range_name)
        names = [key_name, value_names[0]] if has_key_column else value_names[:1]
        step, seen = min(_MAX_BATCH_ROWS, rows_per_piece(8 * dim)), 0
        number_columns = _NumberColumns(path, value_names, options)
        with opened(path) as file, number_columns:
            for table in file.iter_batches(step, columns=names, use_threads=False):
                place = rows_from(seen)
                if has_key_column:
                    keys = plain_keys(table[key_name])
                elif key_name is not None:
                    keys = pa.array(key_range[seen : seen + len(table)], pa.int64())
                else:
                    keys = None
                if is_number(value_type):
                    values = partial(number_columns.read, seen, len(table))
                else:
                    values = partial(_values, table[value_names[0]], dim, place)
                seen += len(table)
                if seen > file.metadata.num_rows:
                    break
                yield Batch(keys=keys, values=values, place=place)
            check_row_count(file, seen)

    return Part(dim=dim, key=key, batches=batches, value_names=value_names, warnings=warnings)


def write(path: Path, export: Export) -> None:
    spec = export.spec
    key_type = {"string": pa.string(), "uint64": pa.uint64()}.get(spec.key, pa.int64())
    schema = pa.schema([("key", key_type), ("embedding", pa.list_(pa.float32(), spec.dim))])
    # Learned floats neither repeat nor compress.
    with (
        path.open("wb") as file,
        pq.ParquetWriter(file, schema, compression="none", use_dictionary=False) as writer,
    ):
        for keys, values in keyed_floats(export, path.parent):
            vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), spec.dim)
            writer.write_batch(pa.record_batch([keys, vectors], schema=schema))


def _left_out(file: Arrow, fields: list[Arrow]) -> list[str]:
    """Beside columns of floats, which may be only a score, one of these may hold the vectors."""
    for field in fields:
        if is_matrix(field.type) or (is_text(field.type) and _starts_with_vector(file, field.name)):
            raise ambiguous_file(
                f"The vectors could be the columns of floats, or the column {quoted(field.name)}. "
                "If they are text in it, set `value_column`; if they are lists of lists, flatten "
                "them; otherwise drop it.",
                "value_column",
            )
    names = [field.name for field in fields if not is_number(field.type)]
    return [ignored_columns(names)] if names else []


def _starts_with_vector(file: Arrow, name: str) -> bool:
    table = next(file.iter_batches(_SAMPLE_ROWS, columns=[name], use_threads=False), None)
    texts = table[name].drop_null()[:1].to_pylist() if table else []
    return any(is_bracketed(text) and count_numbers(text) > 1 for text in texts)


class _NumberColumns(ExitStack):
    """One column a number, copied to a scratch file one column at a time.

    Read side by side, each would hold a page and a dictionary: a gigabyte at dim 768.
    """

    def __init__(self, path: Path, names: list[str], options: ReadOptions) -> None:
        super().__init__()
        self._path, self._names, self._options = path, names, options
        self._scratch: BinaryIO | None = None
        self._rows = 0

    def read(self, start: int, count: int) -> NDArray[Any]:
        if self._scratch is None:
            folder = self.enter_context(TemporaryDirectory(dir=self._options.scratch))
            path = Path(folder, "columns")
            self._scratch = self.enter_context(path.open("x+b"))
            # A reader of its own, since pyarrow keeps one batch size for all of a reader's passes.
            with opened(self._path) as file:
                self._rows = file.metadata.num_rows
                for name in self._names:
                    self._options.check_room(4 * self._rows)
                    _copy_column(file, name, self._scratch)
            self._scratch.flush()
        matrix = FileArray(0, np.dtype(np.float32), (self._rows, len(self._names)))
        return matrix.read_column_major(self._scratch, start, count)


def _copy_column(file: Arrow, name: str, scratch: BinaryIO) -> None:
    seen = 0
    for table in file.iter_batches(columns=[name], use_threads=False):
        place = rows_from(seen)
        scratch.write(to_float32(_numbers(table[name], 1, place)[:, np.newaxis], place).data)
        seen += len(table)
    check_row_count(file, seen)


def _first_length(file: Arrow, name: str) -> int:
    if file.metadata.num_rows <= _FEW_ROWS:
        _check_mean_length(file, name)
    for table in file.iter_batches(1, columns=[name], use_threads=False):
        column = _vectors(table[name], rows_from(0))
        if is_text(column.type):
            return count_numbers(column[0].as_py())
        if pa.types.is_struct(column.type):
            return int(spark.lengths_of(column, rows_from(0))[0])
        return len(column[0])
    raise invalid_file("The file says that it has rows, but holds none. Write it again.")


def _check_mean_length(file: Arrow, name: str) -> None:
    """Catches a whole matrix saved as one row, before that row is decoded."""
    metadata = file.metadata
    paths = [metadata.schema.column(leaf).path for leaf in range(metadata.num_columns)]
    leaves = [leaf for leaf, path in enumerate(paths) if path.startswith(f"{name}.")]
    # The scan raises on damaged metadata. `group.column` would abort the process on it.
    file.scan_contents([paths[leaf] for leaf in leaves])
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for leaf in leaves:
            if (mean := group.column(leaf).num_values // max(1, group.num_rows)) > MAX_DIM:
                check_dim(mean)


def _values(column: Arrow, dim: int, place: Place) -> NDArray[Any]:
    with refusing_damage():
        vectors = _vectors(column, place)
        if is_text(vectors.type):
            return parse_vectors(vectors, dim, place)
        if pa.types.is_struct(vectors.type):
            return spark.to_matrix(vectors, dim, place)
        check_lengths(as_numpy(pc.list_value_length(vectors)), dim, place)
        return _numbers(vectors.flatten(), dim, place).reshape(-1, dim)


def _vectors(column: Arrow, place: Place) -> Arrow:
    """Lists, text or Spark vectors, none of them null."""
    _refuse_nulls(column, 1, place)
    if isinstance(column.type, pa.BaseExtensionType):
        return _vectors(column.storage, place)
    if is_text(column.type):
        return column.cast(pa.large_binary()).cast(pa.string())
    return column


def _numbers(column: Arrow, per_row: int, place: Place) -> NDArray[Any]:
    _refuse_nulls(column, per_row, place)
    return as_numpy(column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column)


def _refuse_nulls(column: Arrow, per_row: int, place: Place) -> None:
    if column.null_count:
        at = first_true(column.is_null()) or 0
        raise invalid_file(
            f"{place(at // per_row)} has a null in place of its vector or of a number in it. "
            "Fill it in, or remove the row."
        )
