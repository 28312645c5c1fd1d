"""A large body is decoded as its outline, and its arrays are then put back, still undecoded.

A decoder holds the GIL even over what it skips, and lookups and the writer would wait for it.
"""

from collections.abc import Collection

import numpy as np
from msgspec import Raw, Struct

from app.api.bodies.encodings import Encoding
from app.api.bodies.excess import too_many_features
from app.api.bodies.scans.walks import MALFORMED, MOST_DEPTH, OUTLINE_FULL, TOO_DEEP, TOO_WIDE
from app.settings import MiB, Settings
from tpu.errors import Invalid, TooLarge, quoted

WHOLE_BYTES = 256 << 10
"""A body up to this size is decoded as it is."""
_FEATURE_BYTES = 1024
# The most that an outline grows over its body, as for a MessagePack map of empty arrays.
_MOST_GROWTH = 20
_WIDEST_MAP = 2**32


def outline(
    body: memoryview,
    encoding: Encoding,
    settings: Settings,
    *,
    parts: Collection[str] = (),
    kept_depth: int = 0,
) -> bytes:
    """`parts` are the request's fields, if its maps are of features.

    An array with fewer than `kept_depth` containers around it stays in the outline.
    """
    limit = MiB + _FEATURE_BYTES * settings.max_features
    written = np.empty(min(limit, _MOST_GROWTH * len(body)), np.uint8)
    most_members = min(settings.max_features, _WIDEST_MAP) if parts else _WIDEST_MAP
    outcome, at, size = encoding.walk(body, written, kept_depth, most_members)
    if outcome == MALFORMED:
        cause = f"it is malformed (byte {at})" if at < len(body) else "it is truncated"
        raise encoding.undecodable(body, cause)
    if outcome == TOO_DEEP:
        raise encoding.undecodable(body, f"it is nested too deeply, past {MOST_DEPTH} levels")
    if outcome == TOO_WIDE:
        if (part := encoding.decode(Raw(body[at:size]), str)) in parts:
            raise too_many_features(settings.max_features)
        rule = f"{quoted(part)} is not a field here. The fields are {', '.join(parts)}."
        raise Invalid("unknown_field", rule, part)
    if outcome == OUTLINE_FULL:
        raise TooLarge(
            "body_too_large",
            f"A body may have {limit:,} bytes outside its arrays, and this one passes that at "
            f"byte {at:,}. Shorten its names and values, and send keys and rows as arrays.",
        )
    return written[:size].tobytes()


def put_arrays_back(decoded: object, body: memoryview, encoding: Encoding) -> None:
    """Into the `Raw` fields of what was decoded from the outline of `body`."""
    if isinstance(decoded, dict | list):
        for inner in decoded.values() if isinstance(decoded, dict) else decoded:
            put_arrays_back(inner, body, encoding)
    elif isinstance(decoded, Struct):
        for name in decoded.__struct_fields__:
            inner = getattr(decoded, name)
            if not isinstance(inner, Raw):
                put_arrays_back(inner, body, encoding)
            elif encoding.is_array(inner):
                start, end = encoding.decode(inner, tuple[int, int])
                setattr(decoded, name, Raw(body[start:end]))
