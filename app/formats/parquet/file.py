"""Opens a Parquet file, and words what is wrong with a damaged one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from app.formats.common.part import Arrow, invalid_file, unreadable

_MAX_FOOTER_BYTES = 32 << 20


def check_row_count(file: Arrow, seen: int) -> None:
    if seen != file.metadata.num_rows:
        raise invalid_file(
            f"The file says that it has {file.metadata.num_rows} rows, but holds {seen}. "
            "Write it again."
        )


@contextmanager
def opened(path: Path) -> Iterator[Arrow]:
    """Reads through a small buffer, so that a row group is never held whole."""
    with (
        refusing_damage(),
        pa.OSFile(str(path)) as source,
        pq.ParquetFile(
            source,
            buffer_size=1 << 20,
            pre_buffer=False,
            page_checksum_verification=True,
            thrift_string_size_limit=_MAX_FOOTER_BYTES,
        ) as file,
    ):
        yield file


@contextmanager
def refusing_damage() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError) as cause:
        if getattr(cause, "errno", None):  # The disk's fault, not the file's.
            raise
        raise unreadable("Parquet", cause) from None


def plain_keys(keys: Arrow) -> Arrow:
    keys = keys.dictionary_decode() if pa.types.is_dictionary(keys.type) else keys
    return keys.cast(pa.string()) if pa.types.is_decimal(keys.type) else keys
