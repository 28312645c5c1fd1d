"""What the service hands to a format, and what it gets back."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from app.formats.common import binary
from tpu.engine.keys import KeyType
from tpu.engine.rows import Rows
from tpu.engine.spec import TableSpec
from tpu.executors.row_format import RowFormat


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    key: KeyType | None = None
    """The caller's choice or the existing table's. Keys come out as this type, or not at all."""
    dim: int | None = None
    """The existing table's. It only settles ambiguities: the caller checks for a mismatch."""
    expects_no_rows: bool = False
    """A file too empty to give a dim then has the existing table's, and its `key`."""
    keeps_totals: bool = False
    """The caller has said that a row which looks like a spreadsheet's totals is a row."""
    tensor: str | None = None
    key_column: str | None = None
    value_column: str | None = None
    encoding: str = "utf-8"
    max_key_bytes: int = 1024
    scratch: Path | None = None
    """For a reader's own files, which may be as large as the table."""
    check_room: Callable[[int], None] = lambda nbytes: None
    """To call before so many more bytes go there. It may raise to end the import."""


@dataclass(kw_only=True)
class Contents:
    key: KeyType
    row_format: RowFormat
    """Of the pieces' values: float32, but for our own safetensors export."""
    pieces: Generator[Rows, None, None]
    """About `PIECE_BYTES` each, in file order. Keys may repeat."""
    rows: int | None = None
    """Set where the files' sizes prove it. For `index` keys, always: the largest key plus one."""
    spec: TableSpec | None = None
    """Only from our own safetensors export, whose pieces also carry state and times."""
    steps: int = 0
    warnings: list[str] = field(default_factory=list)
    """May grow while the pieces are consumed."""


@dataclass(frozen=True, kw_only=True)
class Export:
    spec: TableSpec
    rows: int
    steps: int
    key_text_bytes: int
    """The UTF-8 bytes of all string keys together."""
    pieces: Iterator[Rows]
    """One pass over the stored rows, in any order."""
    check: Callable[[], None] = lambda: None
    """For a format to call between the pieces of a second pass. It may raise to end the export."""
    reserve: Callable[[BinaryIO, int], None] = binary.reserve
    """Gives a file its whole size at once, or raises if the disk cannot spare that."""
