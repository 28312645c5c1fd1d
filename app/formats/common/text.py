"""A text file as blocks of whole lines, in UTF-8 with `\\n` endings whatever it was saved in."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from app.formats.common.arrow import as_numpy, strings_from
from app.formats.common.cut_short import refuse_cut_number
from app.formats.common.kernels import NEWLINE
from app.formats.common.part import Arrow, invalid_file
from tpu.arrays import Int64s
from tpu.errors import Invalid, quoted

BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 4 << 20


@dataclass(frozen=True)
class Lines:
    """Lines that are not blank, without the white space around them."""

    texts: Arrow
    numbers: Int64s

    def __len__(self) -> int:
        return len(self.numbers)

    def after(self, number: int) -> "Lines":
        start = int(np.searchsorted(self.numbers, number, "right"))
        return Lines(self.texts[start:], self.numbers[start:])


def read_lines(path: Path, encoding: str) -> Iterator[Lines]:
    for first_line, block in read_blocks(path, encoding):
        texts = pc.ascii_trim_whitespace(lines_of(block))
        filled = as_numpy(pc.binary_length(texts)) > 0
        if filled.any():
            yield Lines(texts.filter(filled), first_line + np.flatnonzero(filled))


def lines_of(block: bytes) -> Arrow:
    """Each with its newline."""
    text = np.frombuffer(block, np.uint8)
    return strings_from(text, np.append(0, np.flatnonzero(text == NEWLINE) + 1))


def numbered_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Those of the first two blocks, for working out a layout."""
    for lines in islice(read_lines(path, encoding), 2):
        for number, text in zip(lines.numbers, lines.texts, strict=True):
            yield int(number), text.as_py()


def read_blocks(path: Path, encoding: str) -> Iterator[tuple[int, bytes]]:
    """Each block ends in a newline, and comes with the number of its first line."""
    check_encoding(encoding)
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    line, earlier, unfinished, at_start = 1, b"", b"", True
    with path.open("rb") as file:
        while True:
            saved = file.read(BLOCK_BYTES)
            try:
                text = decoder.decode(saved, final=not saved)
                block = unfinished + (text.removeprefix("\ufeff") if at_start else text).encode()
            except UnicodeError as fault:
                raise _undecodable(fault, encoding, line) from None
            at_start = at_start and not text
            if (at := block.find(0)) >= 0:
                raise _not_text(line + block.count(NEWLINE, 0, at))
            if not saved:
                break
            end = block.rfind(NEWLINE) + 1
            unfinished = block[end:]
            if end:
                yield line, (earlier := block[:end])
                line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == NEWLINE))
            if len(unfinished) > MAX_LINE_BYTES:
                raise invalid_file(
                    f"Line {line} is longer than {MAX_LINE_BYTES} bytes. "
                    "Check `format`, and put each row on a line of its own."
                )
    if block:
        if not block.endswith(b"\n"):
            refuse_cut_number(earlier, block, line)
        yield line, block.removesuffix(b"\n") + b"\n"


def skipped_title(number: int, text: str) -> str:
    return f"Line {number}, {quoted(text)}, holds no vector and was skipped as a title."


def check_encoding(encoding: str) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)  # Refuses codecs that are not for text, like zlib.
        codecs.lookup(encoding)
    except (LookupError, ValueError):
        raise Invalid(
            "invalid_encoding",
            f"{quoted(encoding)} is not a text encoding. Use one such as utf-8, utf-16 or latin-1.",
            "encoding",
        ) from None


def _undecodable(fault: UnicodeError, encoding: str, line: int) -> Invalid:
    culprit = ""
    if isinstance(fault, UnicodeDecodeError):
        wide = fault.encoding.startswith(("utf-16", "utf-32"))
        before = fault.object[: fault.start].decode(fault.encoding if wide else "ascii", "replace")
        line += io.StringIO(before, newline=None).read().count("\n")
        culprit = f" (it has the bytes {fault.object[fault.start : fault.end][:8].hex(' ')})"
    return invalid_file(
        f"Line {line} is not {encoding} text{culprit}. Set `encoding` to the one that the file "
        "was saved in, such as latin-1, cp1252 or utf-16. If it is not text, check `format`.",
        "encoding",
    )


def _not_text(line: int) -> Invalid:
    return invalid_file(
        f"Line {line} holds a zero byte. If the file is UTF-16, set `encoding` to utf-16-le or "
        "utf-16-be. If it is not text, check `format`.",
        "encoding",
    )
