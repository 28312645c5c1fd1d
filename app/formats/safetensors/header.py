"""A safetensors file's header: which tensors it has, and where their bytes lie."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from app.formats.common.binary import FileArray
from app.formats.common.part import invalid_file, unreadable
from tpu.errors import Invalid

_MAX_HEADER_BYTES = 8 << 20
FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
_ELEMENTS = {
    **FLOATS,
    "BF16": np.uint16,
    "I64": np.int64,
    "U64": np.uint64,
    "I32": np.int32,
    "U8": np.uint8,
}
Layout: TypeAlias = dict[str, tuple[str, tuple[int, ...]]]
"""Each tensor's type and shape."""


@dataclass(frozen=True)
class Header:
    metadata: dict[str, str]
    layout: Layout
    offsets: dict[str, int]

    def stored(self, name: str) -> FileArray:
        dtype, shape = self.layout[name]
        return FileArray(self.offsets[name], np.dtype(_ELEMENTS[dtype]), shape)


def write_header(
    file: BinaryIO,
    metadata: dict[str, str],
    layout: Layout,
    reserve: Callable[[BinaryIO, int], None],
) -> Header:
    entries: dict[str, Any] = {}
    size = 0
    for name, (dtype, shape) in layout.items():
        end = FileArray(size, np.dtype(_ELEMENTS[dtype]), shape).end
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [size, end]}
        size = end
    text = json.dumps({"__metadata__": metadata, **entries}).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    reserve(file, 8 + len(text) + size)
    return _parse_header(text)


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            if length > _MAX_HEADER_BYTES:
                raise ValueError(f"its header would take {length} bytes")
            with safe_open(path, "numpy"):  # Checks each tensor against the file's real size.
                return _parse_header(file.read(length))
        except (SafetensorError, ValueError, TypeError, RecursionError) as cause:
            raise unreadable("safetensors", cause) from None


def _parse_header(text: bytes) -> Header:
    entries = json.loads(text)
    return Header(
        entries.pop("__metadata__", None) or {},
        {name: (str(entry["dtype"]), tuple(entry["shape"])) for name, entry in entries.items()},
        {name: 8 + len(text) + entry["data_offsets"][0] for name, entry in entries.items()},
    )


def altered(fault: str) -> Invalid:
    return invalid_file(f"The export was damaged or edited. {fault}. Export the table again.")
