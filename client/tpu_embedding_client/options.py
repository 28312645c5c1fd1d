"""The dictionaries and words that calls take. The server checks them and fills in defaults."""

from collections.abc import Mapping
from typing import Any, BinaryIO, Literal, Required, TypedDict

from .files import PathLike

KeyType = Literal["int64", "uint64", "string", "index"]
Dtype = Literal["float32", "bfloat16", "float16", "int8"]
WireDtype = Literal["float32", "bfloat16", "float16"]
Placement = Literal["auto", "host", "device"]
Combiner = Literal["sum", "mean", "sqrtn"]
OnMissing = Literal["initial", "zeros", "skip", "error"]
Metric = Literal["dot", "cosine"]


class TablePatch(TypedDict, total=False):
    """What can change in a table that exists. `None` turns a setting off."""

    optimizer: Mapping[str, Any] | None
    ttl_seconds: float | None
    max_rows: int | None
    when_full: Literal["error", "evict"]
    admit_probability: float


class TableSpec(TablePatch, total=False):
    dim: Required[int]
    key: KeyType
    rows: int | None
    dtype: Dtype
    initializer: Mapping[str, Any] | None
    placement: Placement


class ImportOptions(TypedDict, total=False):
    format: str | None
    """By default, what the file's name says."""
    source: str | None
    """A file, or a folder ending in `/`, under the server's `--import-root`."""
    mode: Literal["replace", "upsert"] | None
    expect_rows: int | None
    key: KeyType | None
    dtype: Dtype | None
    placement: Placement | None
    tensor: str | None
    key_column: str | None
    value_column: str | None
    encoding: str | None
    dry_run: bool


class TableImport(ImportOptions, total=False):
    """One table's share of an import: local files, or sources on the server."""

    file: PathLike | BinaryIO | None
    """A file, or a folder of parts. One that several tables name is sent once."""
    delete_file: PathLike | BinaryIO | None
    """The same, in Parquet with one column: keys to delete first. It may stand alone."""
    delete_source: str | None
    """As `delete_file`, under the server's `--import-root`."""


class ImportTablesOptions(TypedDict, total=False):
    label: str | None
    """Becomes the engine's. Without one, the engine keeps its own."""
    if_label: str | None
    """A `Conflict` unless the engine has this label. Here `None` is a condition too: none yet."""
    mode: Literal["replace", "upsert"] | None
    """For each table that has rows to load and no mode of its own."""
    dry_run: bool
