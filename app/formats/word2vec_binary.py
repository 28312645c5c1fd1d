"""word2vec binary: a line `rows dim`, then for each row a key, a space and `dim` float32."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from app.formats.common.arrow import offsets_from, strings_from, text_of
from app.formats.common.interface import ReadOptions
from app.formats.common.kernels import SPACE, cut_word2vec_binary
from app.formats.common.key_column import key_too_long
from app.formats.common.part import Arrow, Batch, Part, Place, check_dim, invalid_file, rows_from
from app.formats.common.text import BLOCK_BYTES, check_encoding
from tpu.errors import quoted

_HEADER = re.compile(rb" *([0-9]{1,18}) +([0-9]{1,18}) *\r?\n")


def open_part(path: Path, options: ReadOptions) -> Part:
    check_encoding(options.encoding)
    with path.open("rb") as file:
        start = file.read(BLOCK_BYTES)
    if not (header := _HEADER.match(start)):
        raise invalid_file(
            f"Line 1 starts {quoted(start[:40])}, where word2vec binary has its rows and dim, "
            "such as '3000 100'. Check `format`."
        )
    rows, dim = int(header[1]), int(header[2])
    check_dim(dim)
    _refuse_text(start[header.end() :], dim)

    def batches() -> Iterator[Batch]:
        seen, unfinished = 0, b""
        with path.open("rb") as file:
            file.seek(header.end())
            while block := file.read(BLOCK_BYTES):
                block = unfinished + block
                batch, used = _take_rows(block, dim, options.encoding, rows_from(seen))
                seen += len(batch.keys or ())
                unfinished = block[used:].lstrip(b"\n")
                yield batch
                if len(unfinished) > options.max_key_bytes + 1 + 4 * dim:
                    raise key_too_long(rows_from(seen)(0), unfinished, options.max_key_bytes)
        if seen != rows or unfinished:
            raise invalid_file(
                f"Line 1 says that {rows} rows follow, but the file holds {seen}"
                f"{' and part of another' if unfinished else ''}. If it was cut short, send it "
                "again; if it is text, use the format word2vec."
            )

    return Part(dim=dim, key="string", batches=batches)


def _refuse_text(body: bytes, dim: int) -> None:
    """`0.5 ` is four bytes too, so a text file could pass for binary."""
    first_row = body.partition(b"\n")[0]
    numbers = first_row.partition(b" ")[2]
    if re.fullmatch(rb"[-+.eE0-9 \r]{4,}", numbers) and len(numbers.split()) == dim:
        raise invalid_file("Line 2 has its numbers written as text. Use the format word2vec.")


def _take_rows(block: bytes, dim: int, encoding: str, place: Place) -> tuple[Batch, int]:
    """The whole rows at the start of `block`, and the bytes that they take."""
    most = len(block) // (4 * dim + 1)
    text, lengths = np.empty(len(block), np.uint8), np.empty(most, np.int32)
    values = np.empty((most, 4 * dim), np.uint8)
    count, used = cut_word2vec_binary(
        np.frombuffer(block, np.uint8), 4 * dim, text, lengths, values
    )
    keys = _decoded(strings_from(text, offsets_from(lengths[:count])), encoding, place)
    return Batch(keys=keys, values=partial(values[:count].view, "<f4"), place=place), used


def _decoded(keys: Arrow, encoding: str, place: Place) -> Arrow:
    """Decodes all keys in one call, joined by the one byte that none of them holds."""
    if len(keys) == 0:
        return keys
    text, lengths = text_of(keys)
    joined = np.insert(text, lengths.cumsum()[:-1], SPACE).tobytes()
    try:
        recoded = np.frombuffer(joined.decode(encoding).encode(), np.uint8)
    except UnicodeError as fault:
        at = joined.count(SPACE, 0, getattr(fault, "start", 0))
    else:
        spaces = np.flatnonzero(recoded == SPACE)
        if len(spaces) == len(keys) - 1:
            ends = np.append(spaces, len(recoded)) - np.arange(len(keys))
            return strings_from(recoded[recoded != SPACE], np.append(0, ends))
        at = 0
    raise invalid_file(
        f"{place(at)} has the key {quoted(joined.split(b' ')[at])}, which is not {encoding} text. "
        "Set `encoding` to the one that keys were saved in, such as latin-1.",
        "encoding",
    )
