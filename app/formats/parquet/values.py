"""A Parquet file's numbers: from a column of vectors, or from one column a number."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.formats.common import spark
from app.formats.common.arrow import as_numpy, first_true
from app.formats.common.binary import FileArray
from app.formats.common.interface import ReadOptions
from app.formats.common.numbers import check_lengths, to_float32
from app.formats.common.part import Arrow, Place, check_dim, invalid_file, rows_from
from app.formats.common.text_vectors import count_numbers, parse_vectors
from app.formats.parquet.file import check_row_count, opened, refusing_damage
from app.formats.parquet.schema import is_text
from tpu.engine.spec import MAX_DIM

_FEW_ROWS = 4096


def first_length(file: Arrow, name: str) -> int:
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


def read_vectors(column: Arrow, dim: int, place: Place) -> NDArray[Any]:
    with refusing_damage():
        vectors = _vectors(column, place)
        if is_text(vectors.type):
            return parse_vectors(vectors, dim, place)
        if pa.types.is_struct(vectors.type):
            return spark.to_matrix(vectors, dim, place)
        check_lengths(as_numpy(pc.list_value_length(vectors)), dim, place)
        return _numbers(vectors.flatten(), dim, place).reshape(-1, dim)


class NumberColumns(ExitStack):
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
