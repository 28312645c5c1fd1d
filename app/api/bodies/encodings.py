"""JSON and MessagePack: which one a request uses, and what differs between them."""

import codecs
import operator
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
import orjson

from app.api.bodies.mismatches import reworded
from app.api.bodies.scans import of_json, of_messagepack
from app.api.bodies.scans.json_commas import has_commas
from app.api.bodies.scans.walks import DISTINCT, NO_OUTLINE, Cut, Walk
from app.api.errors import Undecodable
from tpu.arrays import Bytes
from tpu.errors import Invalid, quoted
from tpu.native import FEW_BYTES, short_if_small

PIECE_BYTES = 16 << 10
"""An array is decoded this much at a time: a write waits for the GIL dozens of times."""
_ANY_NUMBER = 2**62
_OBJECTS = re.compile(rb"\[\s*\{")
_LONE_SURROGATE = re.compile(rb"(?i)\\ud[89ab][0-9a-f]{2}(?=[^\\]|\\[^u])")

# Python hands the GIL to a thread that has waited a whole interval, and each cut's brief release
# starts that wait again. So an array too large for the event loop pauses, long enough to wake one.
_TAKES_TURNS_BYTES = 256 << 10
_TURN_SECONDS, _PAUSE_SECONDS = 1e-3, 5e-5
_walk_json = short_if_small(of_json.walk, 0, PIECE_BYTES)
_walk_packed = short_if_small(of_messagepack.walk, 0, FEW_BYTES)


class _Repeated(Exception):
    """An object has two members of this name."""


class _MemberName(str):
    """msgspec keeps the last of equal names. Only the dict that it fills sees them both."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if str.__eq__(self, other):
            raise _Repeated(str(self))
        return False


_DISTINCT_MEMBERS = dict[_MemberName, msgspec.Raw]


class Piece(NamedTuple):
    first: int
    """Its first item's position in the array."""
    data: bytes | msgspec.Raw
    """A short array."""
    is_long_item: bool = False
    """`data` is instead one item, which is too long to decode at once."""


class Encoding(ABC):
    media_type: bytes
    name: str
    binary: bool
    object_marks: bytes
    """The bytes that an object may start with."""
    array_marks: bytes
    bin_marks: bytes
    long_string_marks: bytes

    def __init__(self) -> None:
        self._decoders: dict[Any, Any] = {}

    def decode(self, data: bytes | msgspec.Raw, kind: Any, field: str = "", first: int = 0) -> Any:
        """For a piece of an array, `first` is its place in that."""
        try:
            decoder = self._decoders[kind]
        except KeyError:
            decoder = self._decoders[kind] = self._make_decoder(kind)
        try:
            return decoder.decode(data)
        except msgspec.ValidationError as error:
            raise reworded(error, kind, field, first) from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self.undecodable(memoryview(data), str(error)) from None

    def is_object(self, raw: msgspec.Raw) -> bool:
        return len(raw) > 0 and memoryview(raw)[0] in self.object_marks

    def is_array(self, raw: msgspec.Raw) -> bool:
        return len(raw) > 0 and memoryview(raw)[0] in self.array_marks

    def is_bin(self, raw: msgspec.Raw) -> bool:
        return self.binary and len(raw) > 0 and memoryview(raw)[0] in self.bin_marks

    def pieces(self, raw: msgspec.Raw, longest_item: int = PIECE_BYTES) -> Iterator[Piece]:
        """At least one. What is no array comes whole, for a decoder to refuse."""
        if len(raw) <= PIECE_BYTES or not self.is_array(raw):
            yield Piece(0, raw)
            return
        view, at, first = memoryview(raw), 0, 0
        turn_ends = time.perf_counter() + _TURN_SECONDS
        while at < len(view):
            if len(view) > _TAKES_TURNS_BYTES and time.perf_counter() > turn_ends:
                time.sleep(_PAUSE_SECONDS)
                turn_ends = time.perf_counter() + _TURN_SECONDS
            start, end, count, at = self._cut(view, at, PIECE_BYTES)
            if end - start > max(PIECE_BYTES, longest_item):
                yield Piece(first, msgspec.Raw(view[start:end]), is_long_item=True)
            else:
                yield Piece(first, self._array_of(view[start:end], count))
            if not count:
                return
            first += count

    def refuse_repeats(self, data: bytes | msgspec.Raw, levels: int, prefix: str = "") -> None:
        """For a body that has been decoded, where a repeated member has dropped the earlier."""
        try:
            members = self.decode(data, _DISTINCT_MEMBERS)
        except _Repeated as repeated:
            (name,) = repeated.args
            rule = f"{quoted(name)} comes twice in one object. Join the two, or remove one."
            raise Invalid("invalid_field", rule, prefix + name) from None
        for name, raw in members.items() if levels > 1 else ():
            if self.is_object(raw):
                self.refuse_repeats(raw, levels - 1, f"{prefix}{name}.")
            elif _OBJECTS.match(memoryview(raw)) and not self.binary:
                for at, item in enumerate(self.decode(raw, list[msgspec.Raw])):
                    if self.is_object(item):
                        self.refuse_repeats(item, levels - 1, f"{prefix}{name}[{at}].")

    def undecodable(self, data: memoryview, cause: str) -> Exception:
        cause = cause if len(data) else "it is empty"
        return Undecodable("undecodable", f"The body is not valid {self.name}: {cause}.")

    @abstractmethod
    def may_repeat(self, data: bytes | msgspec.Raw) -> bool:
        """A quick look, which is seldom true where no object repeats a name."""

    @abstractmethod
    def walk(self, body: memoryview, outline: Bytes, kept_depth: int, most_members: int) -> Walk:
        """See `app.api.bodies.scans`."""

    @abstractmethod
    def encode(self, value: object) -> bytes: ...

    @abstractmethod
    def holds_more(self, raw: msgspec.Raw, items: int) -> bool:
        """Whether this array or map could make more than so many items. It decodes none."""

    @abstractmethod
    def holds_more_rows(self, raw: msgspec.Raw, rows: int, dim: int) -> bool:
        """The same for an array of rows of numbers."""

    @abstractmethod
    def _cut(self, array: memoryview, at: int, most_bytes: int) -> Cut: ...

    @abstractmethod
    def _array_of(self, items: memoryview, count: int) -> bytes: ...

    @abstractmethod
    def _make_decoder(self, kind: Any) -> Any: ...


class _Json(Encoding):
    media_type, name, binary = b"application/json", "JSON", False
    object_marks, array_marks, bin_marks, long_string_marks = b"{", b"[", b"", b'"'

    def encode(self, value: object) -> bytes:
        return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)

    def holds_more(self, raw: msgspec.Raw, items: int) -> bool:
        return has_commas(raw, max(items, 1))

    def holds_more_rows(self, raw: msgspec.Raw, rows: int, dim: int) -> bool:
        if not has_commas(raw, rows * dim) or not self.is_array(raw):
            return False
        return self._cut(memoryview(raw), 0, _ANY_NUMBER)[2] > rows

    def may_repeat(self, data: bytes | msgspec.Raw) -> bool:
        # No array is left out, since one may hold objects.
        return _walk_json(np.frombuffer(data, np.uint8), _ANY_NUMBER, NO_OUTLINE)[0] != DISTINCT

    def walk(self, body: memoryview, outline: Bytes, kept_depth: int, most_members: int) -> Walk:
        return of_json.walk(np.frombuffer(body, np.uint8), kept_depth, outline)

    def undecodable(self, data: memoryview, cause: str) -> Exception:
        at = re.search(r"\(byte (\d+)\)", cause)
        end = int(at[1]) if at else len(data)
        if bytes(data[end : end + 8]).startswith((b"NaN", b"Infinity")):
            return Invalid("not_finite", f"The number at byte {end} is not finite. Remove it.")
        if bytes(data[:2]) == codecs.BOM_UTF16_LE:
            return Undecodable("undecodable", "The body is UTF-16. Save it as UTF-8.")
        # msgspec takes this for a body that is cut short, or for a bad escape.
        half = _LONE_SURROGATE.search(data, max(0, end - 12), end + 2)
        if half and not _is_escaped(data, half.start()):
            cause = f"{bytes(half[0]).decode()} is half of a surrogate pair. Send whole characters"
        return super().undecodable(data, cause)

    def _cut(self, array: memoryview, at: int, most_bytes: int) -> Cut:
        return of_json.cut(np.frombuffer(array, np.uint8), at, most_bytes)

    def _array_of(self, items: memoryview, count: int) -> bytes:
        return b"".join((b"[", items, b"]"))

    def _make_decoder(self, kind: Any) -> Any:
        return msgspec.json.Decoder(kind, dec_hook=operator.call)


class _MessagePack(Encoding):
    media_type, name, binary = b"application/msgpack", "MessagePack", True
    object_marks = bytes([*range(0x80, 0x90), 0xDE, 0xDF])
    array_marks = bytes([*range(0x90, 0xA0), 0xDC, 0xDD])
    bin_marks, long_string_marks = b"\xc4\xc5\xc6", b"\xda\xdb"

    def __init__(self) -> None:
        super().__init__()
        self._encoder = msgspec.msgpack.Encoder()

    def encode(self, value: object) -> bytes:
        return self._encoder.encode(value)

    def holds_more(self, raw: msgspec.Raw, items: int) -> bool:
        return self.count(raw) > items

    def holds_more_rows(self, raw: msgspec.Raw, rows: int, dim: int) -> bool:
        return self.count(raw) > rows

    def count(self, raw: msgspec.Raw) -> int:
        """The items of an array or map. Anything else has none."""
        head = bytes(memoryview(raw)[:5]) or b"\0"
        if 0x80 <= head[0] < 0xA0:  # A short map or array has its count in its mark.
            return head[0] & 0x0F
        count_bytes = {0xDC: 2, 0xDD: 4, 0xDE: 2, 0xDF: 4}.get(head[0], 0)
        return int.from_bytes(head[1 : 1 + count_bytes], "big")

    def may_repeat(self, data: bytes | msgspec.Raw) -> bool:
        walked = _walk_packed(np.frombuffer(data, np.uint8), _ANY_NUMBER, NO_OUTLINE)
        return walked[0] != DISTINCT

    def walk(self, body: memoryview, outline: Bytes, kept_depth: int, most_members: int) -> Walk:
        return of_messagepack.walk(np.frombuffer(body, np.uint8), most_members, outline)

    def _cut(self, array: memoryview, at: int, most_bytes: int) -> Cut:
        return of_messagepack.cut(np.frombuffer(array, np.uint8), at, most_bytes)

    def _array_of(self, items: memoryview, count: int) -> bytes:
        return b"".join((b"\xdd", count.to_bytes(4, "big"), items))

    def _make_decoder(self, kind: Any) -> Any:
        return msgspec.msgpack.Decoder(kind, dec_hook=operator.call)


JSON, MESSAGEPACK = _Json(), _MessagePack()
_BY_MEDIA_TYPE = {
    JSON.media_type: JSON,
    MESSAGEPACK.media_type: MESSAGEPACK,
    b"application/x-msgpack": MESSAGEPACK,
}


def negotiate(headers: Mapping[bytes, bytes]) -> tuple[Encoding, Encoding]:
    """The request's encoding, and the reply's."""
    return _negotiate(headers.get(b"content-type", b""), headers.get(b"accept", b""))


@lru_cache(maxsize=64)
def _negotiate(content_type: bytes, accept: bytes) -> tuple[Encoding, Encoding]:
    sent = _BY_MEDIA_TYPE.get(content_type.partition(b";")[0].strip().lower(), JSON)
    liked: dict[Encoding, float] = {}
    for entry in accept.lower().split(b","):
        if encoding := _BY_MEDIA_TYPE.get(entry.partition(b";")[0].strip()):
            quality = re.search(rb";\s*q=([01](?:\.\d*)?)", entry)
            liked[encoding] = float(quality[1]) if quality else 1.0
    other = JSON if sent is MESSAGEPACK else MESSAGEPACK
    return sent, other if liked.get(other, 0) > liked.get(sent, 0) else sent


def _is_escaped(data: memoryview, at: int) -> bool:
    before = bytes(data[max(0, at - PIECE_BYTES) : at])
    return (len(before) - len(before.rstrip(b"\\"))) % 2 == 1
