"""File formats, each a module or a package: `word2vec_binary.py` is `word2vec-binary`.

A format defines `open_part(path, options) -> Part` and, if tables can be exported to it,
`write(path, export)`. `CHOICES` names those it reads of `tensor`, `key_column` and `value_column`.
With `IS_TEXT`, a part of no bytes is a part with no rows, and not one that is still to be written.
Each is imported on first use, which keeps pyarrow out of start-up. `common/` is what they share.
"""

import importlib
import pkgutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType

from app.formats.common.interface import Contents, Export, ReadOptions
from tpu.errors import Invalid, quoted

__all__ = [
    "IMPORT_FORMATS",
    "Contents",
    "Export",
    "ReadOptions",
    "check_format",
    "read",
    "read_keys",
    "write",
]

IMPORT_FORMATS = tuple(
    name.replace("_", "-") for _, name, _ in pkgutil.iter_modules(__path__) if name != "common"
)


def check_format(format: str) -> None:
    """For an import. It loads nothing."""
    if format not in IMPORT_FORMATS:
        raise _unsupported(format, "import", IMPORT_FORMATS)


def read(format: str, paths: Sequence[Path], options: ReadOptions) -> Contents:
    """Opens local files as the parts of one table, in order.

    A fault is raised here or by `Contents.pieces`. It is `Invalid`, `TooLarge` for a long key, or
    `Conflict` for a file that changes meanwhile.
    """
    from app.formats.common.assembly import Assembly

    check_format(format)
    module = _module(format)
    is_text = getattr(module, "IS_TEXT", False)
    contents = Assembly(module.open_part, paths, options, is_text=is_text).contents()
    contents.warnings += [
        f"{name} was ignored: {format} has no such choice."
        for name in ("tensor", "key_column", "value_column")
        if getattr(options, name) is not None and name not in getattr(module, "CHOICES", ())
    ]
    return contents


def read_keys(paths: Sequence[Path], options: ReadOptions) -> Contents:
    """Opens Parquet files of one column, as rows whose values mean nothing."""
    from app.formats.parquet.keys import open_keys

    return open_keys(paths, options)


def write(format: str, path: Path, export: Export) -> None:
    """Writes one local file in bounded memory. After a fault, the caller deletes it."""
    if not _is_written(format):
        raise _unsupported(format, "export", filter(_is_written, IMPORT_FORMATS))
    _module(format).write(path, export)


def _is_written(format: str) -> bool:
    return format in IMPORT_FORMATS and hasattr(_module(format), "write")


def _module(format: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{format.replace('-', '_')}")


def _unsupported(format: str, direction: str, offered: Iterable[str]) -> Invalid:
    message = f"{quoted(format)} is not an {direction} format. Use one of {', '.join(offered)}."
    return Invalid("unsupported_format", message, "format")
