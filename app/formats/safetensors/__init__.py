"""safetensors: any matrix in a model's weights, or our own export of a whole table.

The library checks a file, but holds a whole tensor to read slices of it, and all of them to write,
so the tensors' bytes are moved here.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from app.formats.common.binary import FileArray
from app.formats.common.choices import choose
from app.formats.common.interface import ReadOptions
from app.formats.common.part import Batch, Part, check_dim, rows_from
from app.formats.safetensors.export import VERSION_KEY, open_export, write
from app.formats.safetensors.header import FLOATS, read_header
from app.formats.safetensors.keys import choose_keys, key_runs, refuse_unused_keys

__all__ = ["CHOICES", "open_part", "write"]

CHOICES = ("tensor", "key_column")


def open_part(path: Path, options: ReadOptions) -> Part:
    header = read_header(path)
    if VERSION_KEY in header.metadata and options.tensor in (None, "embedding"):
        return open_export(path, header, options)
    matrices = sorted(
        name
        for name, (dtype, shape) in header.layout.items()
        if len(shape) == 2 and dtype in FLOATS
    )
    name = choose("tensor", options.tensor, matrices, "matrix of floats")
    dtype, (rows, dim) = header.layout[name]
    check_dim(dim)
    matrix = FileArray(header.offsets[name], np.dtype(FLOATS[dtype]), (rows, dim))

    key, key_name = choose_keys(header.layout, rows, options.key_column)
    if key_name is None and options.key != "index":
        refuse_unused_keys(header.layout, rows)

    def batches() -> Iterator[Batch]:
        row_bytes = max(4 * dim, matrix.row_bytes)
        with path.open("rb") as file:
            for start, count, keys in key_runs(
                file, header, key_name, rows, row_bytes, options.max_key_bytes
            ):
                values = partial(matrix.read, file, start, count)
                yield Batch(keys=keys, values=values, place=rows_from(start))

    return Part(dim=dim, key=key, batches=batches, rows=rows)
