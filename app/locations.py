"""Opens the places that the settings name."""

import fcntl
import re
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from app.settings import Settings
from app.store.database.interface import Database
from app.store.database.sqlite import JOURNAL_FILE, SqliteDatabase
from app.store.files.bucket import Bucket, ObjectFiles
from app.store.files.disk import Disk
from app.store.files.interface import Files
from app.store.files.local import LocalFiles
from app.store.tools.migrate import NOTE_FILE, read_note
from app.transfer.sources import ImportRoot
from app.transfer.sources.bucket import ObjectRoot
from app.transfer.sources.local import LocalRoot
from tpu.errors import StartupError

# With a slash too few, a bucket's URL would name a local folder that dies with its pod.
_MEANT_AS_URL = re.compile(r"://|^(s3|gs):", re.IGNORECASE)


@contextmanager
def claimed_data_dir(folder: Path) -> Iterator[None]:
    """The kernel drops the claim when the process ends, however it ends."""
    try:
        Disk().ensure_folder(folder.resolve())
        lock = (folder / "lock").open("a")
    except OSError as error:
        raise StartupError(f"The data dir {folder} cannot be used: {error}.") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartupError(
                f"Another server is using the data dir {folder}. Stop it, or give this one a "
                "--data-dir of its own."
            ) from None
        yield


def empty_scratch_folder(data_dir: Path) -> Path:
    """For files on their way in or out. A crash may have left some."""
    folder = data_dir / "scratch"
    # The folder itself stays, since a full disk might not allow it to be made again.
    folder.mkdir(mode=0o700, exist_ok=True)
    for left in folder.iterdir():
        shutil.rmtree(left, ignore_errors=True)
    return folder


def open_database(settings: Settings) -> closing[Database]:
    """Refuses a journal that would hide the data dir's own, or be hidden by where that went."""
    folder = settings.data_dir
    note = read_note(folder)
    if settings.journal is None:
        if note:
            raise StartupError(
                f"{folder} was migrated to {note.journal}, and lacks every write since. Start "
                f"with --journal and --snapshots, or delete {folder / NOTE_FILE} to serve it as "
                "it was."
            )
        return closing(SqliteDatabase(folder))
    if not note and (folder / JOURNAL_FILE).exists():
        raise StartupError(
            f"{folder} holds an embedded journal, which --journal would ignore. Move its data with "
            "`tpu-embed migrate`, or give this replica a --data-dir of its own."
        )
    return open_shared_database(settings, note.version if note else 0)


def open_shared_database(settings: Settings, migrated_version: int = 0) -> closing[Database]:
    url = settings.journal or ""
    if not url.startswith(("postgresql://", "postgres://")):
        raise StartupError("--journal takes a URL like postgresql://user@host:5432/database.")
    if settings.snapshots is None:
        raise StartupError(
            "--journal needs --snapshots: a folder, s3://… or gs://… that all replicas share."
        )
    try:
        from app.store.database.postgres import PostgresDatabase
    except ImportError as error:
        raise StartupError(
            "--journal needs the extra `postgres`: pip install 'tpu-embedding-server[postgres]' "
            f"({error})."
        ) from error
    return closing(PostgresDatabase(url, settings.journal_timeout_seconds, migrated_version))


def open_files(settings: Settings, flag: str = "--snapshots") -> Files:
    place = settings.snapshots or str(settings.data_dir / "snapshots")
    if _MEANT_AS_URL.search(place):
        return ObjectFiles(Bucket(place, flag, settings.journal_timeout_seconds))
    return LocalFiles(Path(place).resolve())


def open_import_root(settings: Settings) -> ImportRoot | None:
    place = settings.import_root
    if place is None:
        return None
    if _MEANT_AS_URL.search(place):
        return ObjectRoot(Bucket(place, "--import-root", settings.journal_timeout_seconds))
    if not Path(place).is_dir():
        raise StartupError(f"--import-root {place} is not a folder.")
    return LocalRoot(Path(place))
