"""Names and values as they go into a request."""

from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import quote

import msgspec
import numpy as np


def segment(name: str) -> str:
    """A name as part of a path. Dots and slashes, even quoted, would lead to another route."""
    if name in ("", ".", "..") or "/" in name:
        raise ValueError(f"{name!r} is not a valid name.")
    return quote(name, safe="")


@lru_cache(maxsize=256)
def engine_path(engine: str, table: str | None = None) -> str:
    path = f"/v1/engines/{segment(engine)}"
    return path if table is None else f"{path}/tables/{segment(table)}"


def without_none(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def encode(body: object) -> bytes:
    try:
        return msgspec.msgpack.encode(body, enc_hook=_plain)
    except OverflowError as error:
        raise ValueError("A key or other integer does not fit in 64 bits.") from error


def _plain(value: object) -> object:
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        return value.item()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"A {type(value).__name__} cannot be sent here.")
