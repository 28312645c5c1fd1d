"""Finds and reads the keys that a safetensors file holds beside its matrix."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from app.formats.common.arrow import first_true, offsets_from, strings_from
from app.formats.common.binary import FileArray, rows_per_piece
from app.formats.common.choices import choose, listed, names_a_key
from app.formats.common.key_column import key_too_long
from app.formats.common.part import Arrow, Place, ambiguous_file, invalid_file, rows_from
from app.formats.safetensors.header import Header, Layout, altered
from tpu.engine.keys import KeyType
from tpu.engine.rows import PIECE_BYTES
from tpu.errors import quoted

_KEY_TYPES: dict[str, KeyType] = {"I64": "int64", "I32": "int64", "U64": "uint64"}


def choose_keys(layout: Layout, rows: int, asked: str | None) -> tuple[KeyType, str | None]:
    """An export's names count without its metadata, which the library's `load` drops."""
    vectors = sorted(name for name, (_, shape) in layout.items() if len(shape) == 1)
    name = asked or next((name for name in ("keys", "key_lengths") if name in vectors), None)
    if name is None:
        return "index", None
    dtype, (count,) = layout[choose("key_column", name, vectors, "one-dimensional tensor")]
    if dtype not in _KEY_TYPES or count != rows:
        raise invalid_file(
            f"The tensor {quoted(name)} holds {count} of {dtype}, and the matrix has {rows} rows. "
            "Save one int64 a row or, if it is not the keys, rename it.",
            "key_column",
        )
    if name != "key_lengths":
        return _KEY_TYPES[dtype], name
    text_type, text_shape = layout.get("key_text", ("", ()))
    if (dtype, text_type, len(text_shape)) != ("I32", "U8", 1):
        raise altered("Its key_lengths must be I32, beside a one-dimensional U8 key_text")
    return "string", name


def refuse_unused_keys(layout: Layout, rows: int) -> None:
    """For a matrix whose keys would be its row numbers."""
    names = sorted(
        name
        for name, (dtype, shape) in layout.items()
        if shape == (rows,) and dtype in _KEY_TYPES and names_a_key(name.removesuffix("s"))
    )
    if names:
        raise ambiguous_file(
            f"The keys could be the row numbers, or {listed(names)}. Set `key_column` to that "
            "tensor or, for the row numbers, `key` to 'index'.",
            "key_column",
        )


def key_runs(
    file: BinaryIO, header: Header, name: str | None, rows: int, row_bytes: int, limit: int
) -> Iterator[tuple[int, int, Arrow | None]]:
    """Each batch's first row, greatest length and keys. `limit` is a key's, in bytes."""
    stored = header.stored(name) if name else None
    key_text = header.stored("key_text") if name == "key_lengths" else None
    step = rows_per_piece(row_bytes + (stored.row_bytes if stored else 0))
    if key_text:
        step = min(step, max(1, PIECE_BYTES // limit))
    text_bytes = 0
    for start in range(0, rows, step):
        if stored and key_text:
            lengths = stored.read(file, start, step)
            keys = _read_strings(file, key_text, text_bytes, lengths, limit, rows_from(start))
            text_bytes += int(lengths.sum(dtype=np.int64))
        else:
            keys = pa.array(stored.read(file, start, step)) if stored else None
        yield start, step, keys
    if key_text and text_bytes != key_text.shape[0]:
        raise altered("Its key_lengths add up to less than its key_text")


def _read_strings(
    file: BinaryIO, key_text: FileArray, start: int, lengths: Any, limit: int, place: Place
) -> Arrow:
    offsets = offsets_from(lengths)
    if (at := first_true((lengths < 0) | (start + offsets[1:] > key_text.shape[0]))) is not None:
        raise altered(f"{place(at)} has a key that lies outside key_text")
    if (at := first_true(lengths > limit)) is not None:
        raise key_too_long(place(at), key_text.read(file, start + offsets[at], 40).tobytes(), limit)
    return strings_from(key_text.read(file, start, offsets[-1]), offsets)
