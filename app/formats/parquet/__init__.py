"""Parquet: a key column, and either a column of vectors or one column a number."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from app.formats.common.binary import rows_per_piece
from app.formats.common.choices import ignored_columns
from app.formats.common.export_order import keyed_floats
from app.formats.common.interface import Export, ReadOptions
from app.formats.common.part import (
    Arrow,
    Batch,
    Part,
    ambiguous_file,
    check_dim,
    empty_part,
    invalid_file,
    rows_from,
)
from app.formats.common.text_vectors import count_numbers, is_bracketed
from app.formats.parquet.file import check_row_count, opened, plain_keys
from app.formats.parquet.schema import (
    choose_columns,
    is_matrix,
    is_number,
    is_text,
    key_type_of,
    pandas_range,
)
from app.formats.parquet.values import NumberColumns, first_length, read_vectors
from tpu.errors import quoted

CHOICES = ("key_column", "value_column")
_MAX_BATCH_ROWS = 8192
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
            dim = first_length(file, value_names[0])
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
        number_columns = NumberColumns(path, value_names, options)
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
                    values = partial(read_vectors, table[value_names[0]], dim, place)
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
