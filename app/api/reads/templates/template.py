"""Makes a template from a lookup that has been decoded and checked."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from app.api.bodies.arrays import given
from app.api.bodies.encodings import Encoding
from app.api.bodies.requests import LookupRequest
from app.api.reads.dispatch import key_work
from app.api.reads.templates import records
from app.settings import Settings
from tpu.engine.lookup import Lookup
from tpu.engine.resolved import RESOLVED, resolve

_MAP_OF_3, _PAIR, _FIXED_MAP, _MAP_16 = b"\x83", b"\x92", 0x80, b"\xde"
_MEMBERS = dict[str, Raw]
_pack = msgspec.msgpack.encode


class Template:
    def __init__(
        self,
        body: bytes,
        encoding: Encoding,
        request: LookupRequest,
        lookup: Lookup,
        settings: Settings,
    ) -> None:
        """`request` was decoded from this very `body`, so that its arrays are views of it."""
        self.dtype = request.dtype
        pieces, holes, passed = [], [], 0
        for start, end, holds, at in sorted(_spans(body, encoding, request)):
            pieces.append(body[passed:start])
            holes.append((start - passed, holds, at))
            passed = end
        self.pieces = tuple(pieces)
        """The bytes before each hole."""

        count = len(lookup.features)
        opening = _MAP_OF_3 + _pack("engine") + _pack(lookup.engine.name) + _pack("version")
        members = bytes([_FIXED_MAP + count]) if count < 16 else _MAP_16 + count.to_bytes(2)
        heading = _pack("features") + members
        labels = [_pack(name) + _MAP_OF_3 + _pack("shape") + _PAIR for name in request.features]
        features, resolved = np.zeros(count, records.FEATURE), np.zeros(count, RESOLVED)
        for at, feature in enumerate(lookup.features):
            table = feature.table
            features[at] = table.spec.key == "uint64", key_work(table), len(labels[at])
            resolve(feature, resolved[at])
        arrays = {
            "text": np.frombuffer(b"".join(pieces), np.uint8),
            "holes": np.array(holes, records.HOLE),
            "features": features,
            "resolved": resolved,
            "labels": np.frombuffer(b"".join([opening, heading, *labels]), np.uint8),
        }
        self._kept_alive = arrays, [feature.padding_key for feature in lookup.features]
        self.nbytes = sum(array.nbytes for array in arrays.values())
        fields = {name: array.ctypes.data for name, array in arrays.items()} | {
            "hole_count": len(holes),
            "feature_count": count,
            "opening_bytes": len(opening),
            "heading_bytes": len(heading),
            "label_bytes": len(arrays["labels"]),
            "on_device": not resolved["buffer"].all(),
            "binary": encoding.binary,
            "most_keys": settings.max_keys,
            "most_key_bytes": settings.max_key_bytes,
            "most_value_bytes": settings.max_reply_bytes,
        }
        self.record = tuple(fields[name] for name in records.TEMPLATE.names or ())


def _spans(
    body: bytes, encoding: Encoding, request: LookupRequest
) -> Iterator[tuple[int, int, int, int]]:
    """Where each hole starts and ends, what it holds, and for which feature."""
    origin = _address(body)

    def span(raw: Raw) -> tuple[int, int]:
        start = _address(raw) - origin
        return start, start + len(raw)

    for at, feature in enumerate(request.features.values()):
        for holds, raw in enumerate((feature.keys, feature.lengths, feature.weights)):
            if given(raw):
                yield *span(raw), holds, at
    members = encoding.decode(body, _MEMBERS)
    for name, holds in (("min_version", records.MIN_VERSION), ("timeout_ms", records.TIMEOUT)):
        if name in members and isinstance(encoding.decode(members[name], Any), int):
            yield *span(members[name]), holds, 0
    yield len(body), len(body), records.END, 0


def _address(data: bytes | Raw) -> int:
    return np.frombuffer(data, np.uint8).ctypes.data
