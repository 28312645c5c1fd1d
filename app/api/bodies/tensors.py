"""A tensor of the Open Inference Protocol, as JSON or as bytes, and its NumPy form."""

import codecs
import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Raw
from numpy.typing import NDArray

from app.api.bodies.arrays import ArrayReader, given, integer_keys
from app.api.bodies.encodings import JSON
from app.api.bodies.excess import key_too_long
from app.api.bodies.outlines import WHOLE_BYTES
from app.api.bodies.requests import Body
from app.api.bodies.scans import of_json
from tpu.arrays import Bytes, Floats, Int32s, Int64s
from tpu.engine import bags
from tpu.engine.keys import Keys, KeyType
from tpu.errors import Invalid
from tpu.native import kernel, reads, writes

_NUMPY = {"INT32": "<i4", "INT64": "<i8", "UINT64": "<u8", "FP32": "<f4"}
_SHAPE = list[Annotated[int, Meta(ge=0, le=2**63 - 1)]]
_MOST_RANK, _MOST_NESTING = 32, 8
_DECIMALS_AT_ONCE, _TEXT_AT_ONCE = 1024, 256 << 10


class InputParameters(Body):
    binary_data_size: Annotated[int, Meta(ge=0, description="Bytes after the JSON.")] | None = None
    content_type: Annotated[str, Meta(description="Ignored.")] | None = None


class InferInput(Body, kw_only=True):
    name: Annotated[str, Meta(description="A table, `<table>:lengths` or `<table>:weights`.")]
    shape: Annotated[
        Raw, Meta(extra_json_schema={"type": "array", "items": {"type": "integer", "minimum": 0}})
    ]
    datatype: Literal["INT32", "INT64", "UINT64", "BYTES", "FP32"]
    parameters: InputParameters | None = None
    data: Annotated[
        Raw, Meta(description="Row-major, flat or nested.", extra_json_schema={"type": "array"})
    ] = msgspec.field(default_factory=Raw)


class Tensor:
    """Only its shape is decoded at first, so that the limits come before the memory."""

    def __init__(self, sent: InferInput, packed: memoryview | None) -> None:
        self.field = f"inputs.{sent.name}"
        if (packed is not None) == given(sent.data):
            raise self._invalid("invalid_field", "needs exactly one of data and binary_data_size.")
        if len(sent.shape) > WHOLE_BYTES or JSON.holds_more(sent.shape, _MOST_RANK):
            raise self._invalid("wrong_shape", f"may have {_MOST_RANK} dimensions. Flatten it.")
        self.shape: list[int] = JSON.decode(sent.shape, _SHAPE, f"{self.field}.shape")
        self.size = math.prod(self.shape)
        self._datatype, self._data, self._packed = sent.datatype, sent.data, packed

    def keys(self, key_type: KeyType, arrays: ArrayReader, most_key_bytes: int) -> Keys:
        self._expect("BYTES", *(() if key_type == "string" else ("INT32", "INT64", "UINT64")))
        if self._packed is None:
            keys = arrays.keys(self._flat(), key_type, self.field, self._datatype)
            self._check_size(len(keys))
            if self._datatype != "BYTES":
                self._check_range(keys, key_type)
            return keys
        if self._datatype == "BYTES":
            keys = self._strings(self._packed, most_key_bytes)
            return keys if key_type == "string" else self._decimals(keys, key_type)
        numbers = self._numbers(self._packed)
        words = numbers.astype(np.int64)
        if (self._datatype == "UINT64") != (key_type == "uint64") and (words < 0).any():
            at = (words < 0).argmax()
            rule = f"holds {numbers[at]} at position {at}, outside the range of {key_type} keys."
            raise self._invalid("key_out_of_range", rule)
        return Keys(words)

    def lengths(self, arrays: ArrayReader) -> Int32s:
        self._expect("INT32", "INT64", "UINT64")
        if self._packed is None:
            lengths = arrays.lengths(self._flat(), self.field)
            self._check_size(len(lengths))
            return lengths
        numbers = self._numbers(self._packed)
        if ((lengths := numbers.astype(np.int32)) != numbers).any():
            raise self._invalid("invalid_lengths", "holds a length that is out of range.")
        return lengths

    def weights(self, arrays: ArrayReader) -> Floats:
        self._expect("FP32")
        if self._packed is None:
            weights = arrays.weights(self._flat(), self.size, self.field)
            self._check_size(len(weights))
            return weights
        weights = self._numbers(self._packed).copy()
        if (at := bags.first_not_finite(weights.reshape(1, -1))) >= 0:
            raise self._invalid("not_finite", f"is {weights[at]} at position {at}.")
        return weights

    def _flat(self) -> Raw:
        may_be_empty = not self.size and len(self._data) <= WHOLE_BYTES
        if may_be_empty and not bytes(self._data).translate(None, b"[], \t\r\n"):
            return Raw(b"[]")
        if JSON.holds_more(self._data, self.size):
            raise self._wrong_size("more")
        nested = np.frombuffer(memoryview(self._data), np.uint8)
        if not of_json.is_nested(nested):
            return self._data
        if not 2 <= len(self.shape) <= _MOST_NESTING:
            rule = f"is nested, which suits a shape of 2 to {_MOST_NESTING} dimensions. Flatten it."
            raise self._invalid("wrong_shape", rule)
        flat = np.empty_like(nested)
        if not of_json.flatten(nested, np.array(self.shape, np.int64), flat):
            raise self._invalid("wrong_shape", f"is not nested as its shape {self.shape} says.")
        return Raw(flat.data)

    def _check_range(self, keys: Keys, key_type: KeyType) -> None:
        """JSON can hold numbers that its datatype cannot."""
        numbers = keys.words.view(np.uint64) if key_type == "uint64" else keys.words
        span = np.iinfo(_NUMPY[self._datatype])
        if (outside := (numbers < span.min) | (numbers > span.max)).any():
            at = outside.argmax()
            rule = f"holds {numbers[at]} at position {at}, outside the range of {self._datatype}."
            raise self._invalid("key_out_of_range", rule)

    def _decimals(self, strings: Keys, key_type: KeyType) -> Keys:
        pieces = []
        for first in range(0, max(1, len(strings)), _DECIMALS_AT_ONCE):
            decimals = strings[first : first + _DECIMALS_AT_ONCE].to_list("string")
            pieces.append(integer_keys(decimals, key_type, self.field, first))
        return Keys.join(pieces)

    def _numbers(self, packed: memoryview) -> NDArray[Any]:
        """A view, which may be unaligned."""
        dtype = np.dtype(_NUMPY[self._datatype])
        if len(packed) != self.size * dtype.itemsize:
            raise self._wrong_size(f"{len(packed):,} bytes")
        return np.frombuffer(packed, dtype)

    def _strings(self, packed: memoryview, most_key_bytes: int) -> Keys:
        text = np.empty(max(0, len(packed) - 4 * self.size), np.uint8)
        lengths = np.empty(self.size, np.int64)
        if not _unframe(np.frombuffer(packed, np.uint8), text, lengths):
            raise self._wrong_size(f"{len(packed):,} bytes that do not split into as many")
        if lengths.max(initial=0) > most_key_bytes:
            size = f"A key in {self.field} has {lengths.max():,} bytes"
            raise key_too_long(most_key_bytes, size, self.field)
        # Each key is UTF-8 if the whole is, and no key starts inside a character.
        starts = (lengths.cumsum() - lengths)[lengths > 0]
        if not _is_utf8(text) or (text[starts] & 0xC0 == 0x80).any():
            raise self._invalid("invalid_key", "holds a key that is not UTF-8.")
        return Keys.from_text(text, lengths)

    def _expect(self, *datatypes: str) -> None:
        if self._datatype not in datatypes:
            rule = f"is {self._datatype}. Send it as {' or '.join(datatypes)}."
            raise self._invalid("invalid_field", rule)

    def _check_size(self, size: int) -> None:
        if size != self.size:
            raise self._wrong_size(f"{size:,}")

    def _wrong_size(self, sent: str) -> Invalid:
        rule = f"needs {self.size:,} elements for its shape {self.shape}, and has {sent}."
        return self._invalid("wrong_shape", rule)

    def _invalid(self, code: str, rule: str) -> Invalid:
        return Invalid(code, f"{self.field} {rule}", self.field)


def _is_utf8(text: Bytes) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for first in range(0, len(text), _TEXT_AT_ONCE):
            decoder.decode(text[first : first + _TEXT_AT_ONCE].tobytes())
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


@kernel(reads("uint8"), writes("uint8"), writes("int64"))
def _unframe(framed: Bytes, text: Bytes, lengths: Int64s) -> bool:
    """Each element is a little-endian uint32, then so many bytes. False unless they fit exactly."""
    if len(framed) != len(text) + 4 * len(lengths):
        return False
    done = 0
    for element in range(len(lengths)):
        at, length = done + 4 * element, 0
        for byte in range(4):
            length |= int(framed[at + byte]) << 8 * byte
        if length > len(text) - done:
            return False
        for offset in range(length):
            text[done + offset] = framed[at + 4 + offset]
        lengths[element] = length
        done += length
    return done == len(text)
