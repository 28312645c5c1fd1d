"""Rows and keys as named tensors, and as safetensors bytes.

The tensors are `keys` (int64) or `key_text` and `key_lengths`; `values` as stored; `state.<name>`
for each optimizer state; and `times`. Nothing in them depends on slots or devices. Where small
pieces of several tables share a file, each tensor's name starts with `<table>/`.
"""

from app.store.encoding.tensors import pack, unpack
from tpu.arrays import Stored
from tpu.engine.keys import Keys
from tpu.engine.rows import Rows

_STATE = "state."


def encode_keys(keys: Keys) -> memoryview:
    return pack(_key_tensors(keys))


def decode_keys(data: bytes) -> Keys:
    return _keys_of(unpack(data))


def encode_rows(rows: Rows) -> memoryview:
    return pack(row_tensors(rows))


def decode_rows(data: bytes) -> Rows:
    return rows_of(unpack(data))


def row_tensors(rows: Rows) -> dict[str, Stored]:
    tensors = _key_tensors(rows.keys) | {"values": rows.values}
    tensors |= {_STATE + name: values for name, values in rows.state.items()}
    if rows.times is not None:
        tensors["times"] = rows.times
    return tensors


def rows_of(tensors: dict[str, Stored]) -> Rows:
    return Rows(
        _keys_of(tensors), tensors["values"], tensors_under(_STATE, tensors), tensors.get("times")
    )


def tensors_under(prefix: str, tensors: dict[str, Stored]) -> dict[str, Stored]:
    return {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}


def _key_tensors(keys: Keys) -> dict[str, Stored]:
    if keys.strings:
        return dict(zip(("key_text", "key_lengths"), keys.to_text(), strict=True))
    return {"keys": keys.words}


def _keys_of(tensors: dict[str, Stored]) -> Keys:
    if "keys" in tensors:
        return Keys(tensors["keys"])
    return Keys.from_text(tensors["key_text"], tensors["key_lengths"])
