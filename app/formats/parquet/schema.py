"""Works out from a Parquet file's schema where its keys and numbers are."""

import pyarrow as pa

from app.formats.common import spark
from app.formats.common.choices import choose, choose_key, names_a_key, names_a_row_count
from app.formats.common.interface import ReadOptions
from app.formats.common.part import Arrow, ambiguous_file, invalid_file
from tpu.engine.keys import KeyType
from tpu.errors import quoted

PANDAS_INDEX = "__index_level_0__"
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType


def pandas_range(schema: Arrow, rows: int | None) -> tuple[str | None, range]:
    """pandas saves evenly spaced keys as a note in the metadata, with no column.

    `rows` is None for a file with no column at all, which counts no rows.
    """
    try:
        (index,) = schema.pandas_metadata["index_columns"]
        name, keys = index["name"], range(index["start"], index["stop"], index["step"])
        is_whole = rows in (None, len(keys)) and max(abs(keys.start), abs(keys.stop)) < 2**63
    except (TypeError, ValueError, KeyError, OverflowError, RecursionError):
        return None, range(0)
    if not is_whole or (name is None and keys == range(rows or 0)) or name in schema.names:
        return None, range(0)
    return PANDAS_INDEX if name is None else str(name), keys


def choose_columns(schema: Arrow, options: ReadOptions) -> tuple[str | None, list[str]]:
    """The key column, if any, and the value columns."""
    if len(set(schema.names)) < len(schema.names):
        raise invalid_file("Two of the file's columns have the same name. Rename one.")
    types = {field.name: field.type for field in schema}
    others = {name: kind for name, kind in types.items() if name != options.key_column}
    vectors = [name for name, kind in others.items() if _is_vector(kind)]
    floats = [name for name, kind in others.items() if pa.types.is_floating(kind)]
    if options.value_column is not None:
        readable = [
            name
            for name, kind in others.items()
            if _is_vector(kind) or is_number(kind) or is_text(kind)
        ]
        values = [choose("value_column", options.value_column, readable, "column of vectors")]
    elif vectors:
        values = [choose("value_column", None, vectors, "column of vectors")]
    elif floats:
        values = floats
    else:
        raise invalid_file(
            "No column holds lists of numbers, or floats. If the vectors are written as text, "
            f"set `value_column` to theirs. The columns are {quoted(schema.names)}.",
            "value_column",
        )
    keys = [name for name, kind in types.items() if name not in values and key_type_of(kind)]
    _refuse_float_keys(types, keys, options)
    if options.key_column is None:
        if len(values) == len(types):
            return None, values
        if len(keys) > 1 and PANDAS_INDEX in keys and key_type_of(types[PANDAS_INDEX]) == "int64":
            keys.remove(PANDAS_INDEX)
    key = choose_key(options.key_column, keys, "column of integers or text for keys")
    if values is floats:
        # A column of whole numbers among floats is one more of the vector's, not to be dropped.
        counts = [name for name in keys if names_a_row_count(name)]
        numbers = [name for name, kind in types.items() if is_number(kind)]
        values = [name for name in numbers if name not in (key, PANDAS_INDEX, *counts)]
        _refuse_null_columns(types, values)
    return key, values


def _refuse_null_columns(types: dict[str, Arrow], values: list[str]) -> None:
    """A column of nothing but nulls has no type, and the vectors would close up over it."""
    names = list(types)
    for name in names[names.index(values[0]) : names.index(values[-1])]:
        if pa.types.is_null(types[name]):
            raise invalid_file(
                f"Row 0 (counting from 0), like every row, has a null in the column "
                f"{quoted(name)}, which is among the numbers. Fill it in, or drop it."
            )


def _refuse_float_keys(types: dict[str, Arrow], keys: list[str], options: ReadOptions) -> None:
    """pandas turns ids into floats in a merge, and they would pass for a part of the vector."""
    if options.key_column is not None:
        meant = {options.key_column}
    elif set(keys) <= {PANDAS_INDEX}:
        meant = set(filter(names_a_key, types))
    else:
        meant = {"key"}
    for name, kind in types.items():
        if name in meant and name != options.value_column and pa.types.is_floating(kind):
            raise ambiguous_file(
                f"The column {quoted(name)} seems to be the keys, but holds floats, which round "
                "large ids. Save it as integers or text or, if it is not the keys, rename it.",
                "key_column",
            )


def is_number(kind: Arrow) -> bool:
    return bool(
        pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    )


def is_text(kind: Arrow) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_matrix(kind: Arrow) -> bool:
    """Lists of vectors, as a batch of one leaves them."""
    return isinstance(kind, _LISTS) and (_is_vector(kind.value_type) or is_matrix(kind.value_type))


def _is_vector(kind: Arrow) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _is_vector(kind.storage_type)
    if pa.types.is_struct(kind):  # Spark's ml Vector.
        names = sorted(field.name for field in kind)
        return names == sorted(spark.FIELDS) and _is_vector(kind.field("values").type)
    return isinstance(kind, _LISTS) and is_number(kind.value_type)


def key_type_of(kind: Arrow) -> KeyType | None:
    if pa.types.is_dictionary(kind):
        return key_type_of(kind.value_type)
    if pa.types.is_integer(kind):
        return "uint64" if kind == pa.uint64() else "int64"
    if pa.types.is_decimal(kind) and kind.scale == 0:  # How warehouses unload integers.
        return "int64"
    return "string" if is_text(kind) or kind in (pa.binary(), pa.large_binary()) else None
