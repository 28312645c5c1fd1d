"""word2vec binary: a line `rows dim`, then for each row a key, a space and `dim` float32."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.formats.common.interface import ReadOptions
from app.formats.common.key_column import key_too_long
from app.formats.common.part import Arrow, Batch, Part, Place, check_dim, invalid_file, rows_from
from app.formats.common.text import check_encoding
from tpu.errors import quoted

# Small, since `re` holds the GIL while it cuts one.
BLOCK_BYTES = 1 << 18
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
                batch, rest = _take_rows(unfinished + block, dim, options.encoding, rows_from(seen))
                seen += len(batch.keys or ())
                unfinished = rest.lstrip(b"\n")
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


def _take_rows(block: bytes, dim: int, encoding: str, place: Place) -> tuple[Batch, bytes]:
    """The whole rows at the start of `block`, and what follows them."""
    # Some writers end rows with a newline. Without `.+`, the search would go on inside the rest.
    parts = re.split(rb"(?s)\n*+([^ ]*+) (.{%d})|(.+)" % (4 * dim), block)
    keys, vectors, rest = parts[1::4], parts[2::4], parts[-2] or b""
    if rest:
        del keys[-1], vectors[-1]
    values = np.frombuffer(b"".join(vectors), "<f4").reshape(-1, dim)
    return Batch(keys=_decoded(keys, encoding, place), values=lambda: values, place=place), rest


def _decoded(keys: list[bytes], encoding: str, place: Place) -> Arrow:
    """Decodes all keys in one call, joined by the one byte that none of them holds."""
    if not keys:
        return pa.array([], pa.string())
    joined = b" ".join(keys)
    try:
        decoded = pc.split_pattern(pa.array([joined.decode(encoding)]), " ").flatten()
    except UnicodeError as fault:
        at = joined.count(b" ", 0, getattr(fault, "start", 0))
    else:
        if len(decoded) == len(keys):
            return decoded
        at = 0
    raise invalid_file(
        f"{place(at)} has the key {quoted(keys[at])}, which is not {encoding} text. "
        "Set `encoding` to the one that keys were saved in, such as latin-1.",
        "encoding",
    )
