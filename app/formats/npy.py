"""NumPy's `.npy`: one bare matrix, whose keys are its row numbers."""

import io
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib import format as npy_format

from app.formats.common.binary import FileArray, rows_per_piece
from app.formats.common.interface import Export, ReadOptions
from app.formats.common.part import Batch, Part, check_dim, invalid_file, rows_from, unreadable
from tpu.errors import Invalid, quoted

_MAX_HEADER_BYTES = 1 << 14
# NumPy reads a header with `ast`, which fails on two threads at once in early Python 3.11 and 3.12
# releases (CPython issue 106905).
_PARSING = threading.Lock()


def open_part(path: Path, options: ReadOptions) -> Part:
    shape, column_major, dtype, offset = _read_header(path)
    warnings = []
    if dtype == np.dtype("V2"):
        dtype = np.dtype(ml_dtypes.bfloat16)
        warnings.append("The file's two-byte type has no name, and was read as bfloat16.")
    elif dtype.kind not in "fiu":
        raise invalid_file(
            f"The array holds {quoted(str(dtype))}, not plain numbers. "
            "Save `np.stack(vectors).astype('float32')`."
        )
    if len(shape) != 2 or min(shape) < 0:
        raise invalid_file(
            f"The array has shape {quoted(shape)}, but a table is [rows, dim]. Reshape it."
        )
    rows, dim = map(int, shape)
    check_dim(dim)
    matrix = FileArray(offset, dtype, (rows, dim))
    if matrix.end != (size := path.stat().st_size):
        raise invalid_file(
            f"An array of shape {quoted(shape)} does not take the file's {size} bytes. "
            "The file was cut short or added to: save one array, and send it whole."
        )

    def batches() -> Iterator[Batch]:
        step = rows_per_piece(dim * max(4, dtype.itemsize))
        read = matrix.read_column_major if column_major else matrix.read
        with path.open("rb") as file:
            for start in range(0, rows, step):
                values = partial(read, file, start, min(step, rows - start))
                yield Batch(keys=None, values=values, place=rows_from(start))

    return Part(dim=dim, key="index", batches=batches, rows=rows, warnings=warnings)


def write(path: Path, export: Export) -> None:
    spec = export.spec
    if spec.key != "index":
        raise Invalid(
            "cannot_export",
            f"An npy file has no keys, so it cannot hold a table with {spec.key} keys. "
            "Export it as parquet or safetensors.",
            "format",
        )
    shape = (export.rows, spec.dim)
    with path.open("w+b") as file:
        npy_format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": shape}
        )
        matrix = FileArray(file.tell(), np.dtype("<f4"), shape)
        export.reserve(file, matrix.end)
        for piece in export.pieces:
            matrix.scatter(file, piece.keys.words, spec.row_format.decode(piece.values))


def _read_header(path: Path) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    with path.open("rb") as file:
        start = io.BytesIO(file.read(_MAX_HEADER_BYTES))
    try:
        with _PARSING:
            if npy_format.read_magic(start) == (1, 0):
                return *npy_format.read_array_header_1_0(start), start.tell()
            return *npy_format.read_array_header_2_0(start), start.tell()
    except Exception as cause:  # The header is a Python literal, and fails in as many ways.
        raise unreadable("npy", cause) from None
