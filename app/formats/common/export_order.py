"""An export as keys and float32 rows, for the formats that are written front to back."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from app.formats.common.binary import FileArray, rows_per_piece
from app.formats.common.interface import Export
from app.formats.common.key_column import from_keys
from app.formats.common.part import Arrow
from tpu.arrays import Floats
from tpu.engine.keys import Keys
from tpu.engine.rows import Rows


def keyed_floats(export: Export, scratch_folder: Path) -> Iterator[tuple[Arrow, Floats]]:
    """An `index` table comes in row order, since its readers will take it for a matrix."""
    spec = export.spec
    pieces = _in_row_order(export, scratch_folder) if spec.key == "index" else export.pieces
    step = rows_per_piece(4 * spec.dim)
    for piece in pieces:
        for start in range(0, len(piece), step):
            some = slice(start, start + step)
            yield from_keys(piece.keys[some], spec.key), spec.row_format.decode(piece.values[some])


def _in_row_order(export: Export, scratch_folder: Path) -> Iterator[Rows]:
    row_format = export.spec.row_format
    matrix = FileArray(0, row_format.element, (export.rows, row_format.width))
    step = rows_per_piece(matrix.row_bytes + 8)
    with tempfile.TemporaryFile(dir=scratch_folder) as file:
        export.reserve(file, matrix.end)
        for piece in export.pieces:
            matrix.scatter(file, piece.keys.words, piece.values)
        for start in range(0, export.rows, step):
            export.check()
            values = matrix.read(file, start, step)
            yield Rows(Keys(np.arange(start, start + len(values), dtype=np.int64)), values)
