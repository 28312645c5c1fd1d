"""One opened file, as a format describes it. `assembly` turns parts into a table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from numpy.typing import NDArray

from tpu.arrays import Floats, Int64s
from tpu.engine.keys import KeyType
from tpu.engine.spec import MAX_DIM, TableSpec
from tpu.errors import Invalid

Arrow: TypeAlias = Any
"""A pyarrow array, type or table. The library ships no type hints."""

Place: TypeAlias = Callable[[int], str]
"""Names a position in a batch as the file's owner would: 'Line 12'."""


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Consecutive rows of one file, a few megabytes at most."""

    keys: Arrow | None
    """Integers, text or bytes. A bare matrix has none."""
    values: Callable[[], NDArray[Any]]
    """Parses `[rows, dim]` numbers of any type. A pass calls it for each batch, or for none."""
    place: Place
    first_text_key: int | None = None
    """The first of these keys that the file marks as text, however it is spelled."""
    state: Mapping[str, Floats] = field(default_factory=dict)
    times: Int64s | None = None


@dataclass(frozen=True, kw_only=True)
class Part:
    dim: int | None
    """None when the file is empty and does not say."""
    key: KeyType | None
    """None when the keys' spelling decides. `index` means a bare matrix."""
    batches: Callable[[], Iterator[Batch]]
    """Starts a pass over the file. No file stays open between passes."""
    rows: int | None = None
    """Only where the file's size proves it."""
    value_names: Sequence[str] = ()
    """Of the columns that hold the numbers, where the file names them."""
    spec: TableSpec | None = None
    """With one, batches hold values in its storage type."""
    steps: int = 0
    warnings: list[str] = field(default_factory=list)


def empty_part() -> Part:
    return Part(dim=None, key=None, batches=lambda: iter(()), rows=0)


def check_dim(dim: int) -> None:
    if not 1 <= dim <= MAX_DIM:
        raise invalid_file(
            f"The file's rows have {dim} numbers, and a table's have 1 to {MAX_DIM}. "
            "Save one row a key, and transpose the matrix if it has one column a key."
        )


def lines_at(numbers: Int64s) -> Place:
    return lambda position: f"Line {numbers[position]}"


def rows_from(first: int) -> Place:
    return lambda position: f"Row {first + position} (counting from 0)"


def invalid_file(message: str, field: str | None = None) -> Invalid:
    return Invalid("invalid_file", message, field)


def ambiguous_file(message: str, field: str | None = None) -> Invalid:
    return Invalid("ambiguous_file", message, field)


def unreadable(kind: str, cause: Exception) -> Invalid:
    """A format's own library refused the file."""
    reason = ascii(" ".join(str(cause).split())[:200].rstrip("."))[1:-1]
    return invalid_file(
        f"This is not a whole {kind} file ({reason}). Check `format`, or send the file again."
    )
