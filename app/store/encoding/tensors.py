"""Named arrays as the bytes of a safetensors file, for data that a checksum has vouched for.

The library holds the GIL while it copies each array, which stalls lookups for that long.
Here packing releases it unless it is short, and unpacking copies nothing.
"""

from collections.abc import Mapping

import msgspec
import numpy as np

from tpu.arrays import Stored
from tpu.native import FEW_BYTES

_DTYPES = {"I64": "<i8", "I32": "<i4", "F32": "<f4", "F16": "<f2", "U16": "<u2", "U8": "u1"}
_NAMES = {np.dtype(dtype): name for name, dtype in _DTYPES.items()}


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


_header_decoder = msgspec.json.Decoder(dict[str, _Entry])


def pack(tensors: Mapping[str, Stored]) -> memoryview:
    entries, blocks, size = {}, [], 0
    # Widest elements first, so that every array is aligned.
    for name, array in sorted(tensors.items(), key=lambda named: -named[1].itemsize):
        entries[name] = _Entry(_NAMES[array.dtype], array.shape, (size, size + array.nbytes))
        blocks.append(array.ravel().view(np.uint8))
        size += array.nbytes
    header = msgspec.json.encode(entries)
    header += b" " * (-len(header) % 8)
    head = np.frombuffer(len(header).to_bytes(8, "little") + header, np.uint8)
    if size <= FEW_BYTES:
        return memoryview(b"".join(block.data for block in (head, *blocks)))
    return np.concatenate([head, *blocks]).data


def unpack(data: bytes) -> dict[str, Stored]:
    """Read-only views of `data`."""
    start = 8 + int.from_bytes(data[:8], "little")
    body = np.frombuffer(data, np.uint8)[start:]
    return {
        name: body[slice(*entry.data_offsets)].view(_DTYPES[entry.dtype]).reshape(entry.shape)
        for name, entry in _header_decoder.decode(data[8:start]).items()
    }
