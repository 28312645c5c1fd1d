"""A text file as blocks of whole lines, in UTF-8 with `\\n` endings whatever it was saved in."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow.compute as pc

from app.formats.common.arrow import as_numpy, strings_from
from app.formats.common.cut_short import refuse_cut_number
from app.formats.common.part import Arrow, invalid_file
from tpu.arrays import Int64s
from tpu.errors import Invalid, quoted

BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 4 << 20
_MARK_FAULTS = "app.formats.mark_faults"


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
    """Without their newlines."""
    text = np.frombuffer(block, np.uint8)
    lines = strings_from(text, np.append(0, np.flatnonzero(text == ord("\n")) + 1))
    return pc.ascii_rtrim(lines, "\n")


def numbered_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Those of the first two blocks, for working out a layout."""
    for lines in islice(read_lines(path, encoding), 2):
        for number, text in zip(lines.numbers, lines.texts, strict=True):
            yield int(number), text.as_py()


def read_blocks(path: Path, encoding: str) -> Iterator[tuple[int, bytes]]:
    """Each block ends in a newline, and comes with the number of its first line."""
    check_encoding(encoding)
    line, earlier = 1, b""
    with path.open(encoding=encoding, errors=_MARK_FAULTS) as file:
        while block := _next_block(file, line):
            end = block.rfind(b"\n") + 1
            if end:
                yield line, (earlier := block[:end])
                line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            if unended := block[end:]:
                if len(unended) > MAX_LINE_BYTES:
                    raise invalid_file(
                        f"Line {line} is longer than {MAX_LINE_BYTES} bytes. "
                        "Check `format`, and put each row on a line of its own."
                    )
                refuse_cut_number(earlier, unended, line)
                yield line, unended + b"\n"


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


def _next_block(file: TextIO, line: int) -> bytes:
    """It ends in a newline, but at the end of the file or in a line that is too long."""
    text = ""
    try:
        text = file.read(BLOCK_BYTES) + file.readline(MAX_LINE_BYTES + 1)
        block = (text.removeprefix("\ufeff") if line == 1 else text).encode()
    except UnicodeError:
        raise _undecodable(text, line, file.encoding) from None
    if (at := block.find(0)) >= 0:
        raise _not_text(line + block.count(b"\n", 0, at))
    return block


def _mark_faults(fault: UnicodeError) -> tuple[str, int]:
    """As `surrogateescape`, but for any byte. A decoder's own error does not tell the line."""
    assert isinstance(fault, UnicodeDecodeError)
    culprit = fault.object[fault.start : fault.end]
    marks = "".join(chr(0xDC00 + byte) for byte in culprit[:8])
    # Newlines stand for the rest and end the block. A call for each bad byte would hold the GIL.
    return marks + "\n" * (len(fault.object) - fault.end), len(fault.object)


codecs.register_error(_MARK_FAULTS, _mark_faults)


def _undecodable(text: str, line: int, encoding: str) -> Invalid:
    culprit = ""
    if marked := re.search("[\udc00-\udcff]{1,8}", text):
        line += text.count("\n", 0, marked.start())
        culprit = f" (it has the bytes {bytes(ord(one) - 0xDC00 for one in marked[0]).hex(' ')})"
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
