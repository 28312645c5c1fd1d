"""The formats' Numba kernels. The server compiles them at its start, so that no import waits."""

import numpy as np

from tpu.arrays import Bytes, Int32s, Int64s, Mask
from tpu.native import INT, address_of, copy_bytes, kernel, reads, writes

NEWLINE, SPACE, _QUOTE = b'\n "'


@kernel(
    reads("uint8"), INT, writes("uint8"), writes("int32"), writes("boolean"), writes("int32", 2)
)
def cut_csv(
    text: Bytes, separator: int, content: Bytes, offsets: Int32s, padded: Mask, table: Int32s
) -> tuple[int, int, bool]:
    """Gives the records, the bytes that they take, and whether a stray quote stopped the scan.

    `text` ends in a newline, which bounds every scan but that for a closing quote.
    """
    starts, filled, line_offsets = table[0], table[1], table[2]
    at = used = size = cells = records = line = 0
    while at < len(text):
        start = at
        while text[at] == SPACE:
            at += 1
        if text[at] == _QUOTE:
            at += 1
            while at < len(text) and (text[at] != _QUOTE or text[at + 1] == _QUOTE):
                content[size] = text[at]
                size += 1
                line += text[at] == NEWLINE
                at += 2 if text[at] == _QUOTE else 1
            if at == len(text):
                return records, used, False
            at += 1
            while text[at] == SPACE:
                at += 1
            if text[at] != separator and text[at] != NEWLINE:
                return records, used, True
            padded[cells] = False
        else:
            while text[at] != separator and text[at] != NEWLINE:
                content[size] = text[at]
                size += 1
                at += 1
            while size > offsets[cells] and content[size - 1] == SPACE:
                size -= 1
            padded[cells] = size - offsets[cells] != at - start
        cells += 1
        offsets[cells] = size
        if size > offsets[cells - 1]:
            filled[records] = cells - starts[records]
        at += 1
        if text[at - 1] == NEWLINE:
            if filled[records]:
                records += 1
                starts[records] = cells
            cells, used, line = starts[records], at, line + 1
            line_offsets[records] = line
    return records, used, False


@kernel(reads("uint8"), INT, writes("uint8"), writes("int32"), writes("uint8", 2))
def cut_word2vec_binary(
    block: Bytes, row_bytes: int, text: Bytes, lengths: Int32s, values: Bytes
) -> tuple[int, int]:
    count = used = text_bytes = 0
    while True:
        start = used
        while start < len(block) and block[start] == NEWLINE:  # Some writers end rows with one.
            start += 1
        end = start
        while end < len(block) and block[end] != SPACE:
            end += 1
        if end + 1 + row_bytes > len(block):
            return count, used
        copy_bytes(address_of(text) + text_bytes, address_of(block) + start, end - start)
        copy_bytes(address_of(values) + count * row_bytes, address_of(block) + end + 1, row_bytes)
        lengths[count] = end - start
        text_bytes += end - start
        count += 1
        used = end + 1 + row_bytes


@kernel(reads("uint8"), reads("int64"), INT, writes("uint8"), writes("int32"), writes("int32"))
def cut_at(
    text: Bytes, lengths: Int64s, separator: int, content: Bytes, offsets: Int32s, starts: Int32s
) -> None:
    """Cuts each string into cells, without the separators or the spaces after them.

    No branch depends on a byte, since one at each cell's end would be mispredicted. Indices are
    unsigned, so that none is checked for counting from the end.
    """
    at = size = cells = np.uint64(0)
    one = np.uint64(1)
    for string in range(len(lengths)):
        end, is_dropped = at + np.uint64(lengths[string]), False
        while at < end:
            byte = text[at]
            is_padding = is_dropped & (byte == SPACE)
            is_dropped = is_padding | (byte == separator)
            content[size] = byte
            offsets[cells + one] = size
            cells += np.uint64(is_dropped & (not is_padding))
            size += np.uint64(not is_dropped)
            at += one
        cells += one
        offsets[cells], starts[string + 1] = size, cells
