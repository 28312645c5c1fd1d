"""An export: one version of a table, written to a scratch file that is then streamed.

So a slow reader holds no old rows in memory, and a lack of room, or a key that the format cannot
hold, is refused before the first byte goes out.
"""

import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple

from app import formats
from app.formats.common import binary
from app.store.errors import writing_to_disk
from app.store.room import Room
from tpu.engine.catalog import Catalog
from tpu.engine.copier import TableCopy
from tpu.engine.rows import Rows

# Or two exports could each find room for one.
_reserving = threading.Lock()


class Exported(NamedTuple):
    file: BinaryIO
    """Open, and already unlinked."""
    size: int
    version: int


def export_table(
    catalog: Catalog,
    engine: str,
    table: str,
    file_format: str,
    scratch: Path,
    room: Room,
    check: Callable[[], None],
) -> Exported:
    """`check` is called between pieces, and may raise to end the export."""
    with catalog.paused:
        copy, version = TableCopy(catalog.resolve(engine).table(table)), catalog.version

    def check_all() -> None:
        check()
        room.check_bulk("the export")

    def reserve(file: BinaryIO, size: int) -> None:
        with _reserving:
            room.check_bulk("the export", size)
            binary.reserve(file, size)

    def pieces() -> Iterator[Rows]:
        for rows in copy.pieces():
            check_all()
            yield rows

    with copy, writing_to_disk("the export"), TemporaryDirectory(dir=scratch) as folder:
        export = formats.Export(
            spec=copy.spec,
            rows=copy.rows,
            steps=copy.steps,
            key_text_bytes=copy.key_text_bytes(),
            pieces=pieces(),
            check=check_all,
            reserve=reserve,
        )
        path = Path(folder, "export")
        formats.write(file_format, path, export)
        check_all()
        return Exported(path.open("rb"), path.stat().st_size, version)
