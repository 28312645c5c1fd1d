"""Checksums on the rows of the journal's small tables. SQLite keeps none of its own."""

from typing import Any

import msgspec
import xxhash

from app.store.errors import Damaged


def sealed(*values: object) -> tuple[object, ...]:
    """The values, and then their checksum."""
    return *values, xxhash.xxh3_64_digest(msgspec.msgpack.encode(values))


def unsealed(row: tuple[Any, ...], table: str, name: str = "") -> tuple[Any, ...]:
    """`name` is for a row that the repair deletes alone."""
    if sealed(*row[:-1]) != row:
        which = f", that of {name!r}," if name else ""
        raise Damaged("The journal", f"a row of `{table}`{which} fails its checksum")
    return row[:-1]
