"""What a file's name says about it."""

import os
from pathlib import Path, PurePath

from .files import PathLike

_FORMATS = {
    ".bin": "word2vec-binary",
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".npy": "npy",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".safetensors": "safetensors",
    ".tsv": "csv",
    ".txt": "word2vec",
    ".vec": "word2vec",
}


def format_of(name: PathLike, *, may_be_gzip: bool = False) -> str:
    plain = os.fspath(name).lower().removesuffix(".gz" if may_be_gzip else "")
    if found := _FORMATS.get(PurePath(plain).suffix):
        return found
    raise ValueError(
        f"The name {os.fspath(name)!r} does not tell the format. Give the format, or use a name "
        f"that ends in one of {', '.join(_FORMATS)}."
    )


def format_to_import(file: object, source: str | None) -> str:
    """Of a source on the server, or else of a path, a folder's first part or an open file."""
    if source:
        name: PathLike = source
    elif not isinstance(file, str | os.PathLike):
        name = str(getattr(file, "name", ""))
    elif Path(file).is_dir():
        parts = sorted(part for part in Path(file).iterdir() if not is_hidden(part.name))
        name = parts[0] if parts else file
    else:
        name = file
    return format_of(name, may_be_gzip=True)


def is_hidden(name: str) -> bool:
    """As Spark's `_SUCCESS` and `.crc` files are, beside a folder's parts."""
    return name.startswith(("_", "."))
