"""What can be wrong with stored data and the disk under it, and the store's other refusals."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from tpu.errors import Conflict, NoRoom, StartupError, Unavailable

FORMAT_VERSION = 1
"""Of the journal and of manifests. Raise it, with a migration, when stored bytes change."""

DAMAGE_REMEDY = (
    "The data cannot be recovered whole. Put that file back from a backup, or start a new data "
    "folder from a good snapshot with `tpu-embed load-backup`."
)


class Damaged(Conflict):
    """Stored bytes are missing, or are not the ones that were written."""

    def __init__(self, location: str, fault: str) -> None:
        super().__init__("data_damaged", f"{location} is damaged: {fault}.")
        self.fault = fault


class Missing(Damaged):
    """A file is known not to be there."""


class Away(Unavailable):
    """The shared database or the object store does not answer. It may yet, with no restart."""


def check_format(version: int, location: str) -> None:
    if version > FORMAT_VERSION:
        raise StartupError(
            f"{location} has format version {version}, and this release reads up to version "
            f"{FORMAT_VERSION}. Run the release that wrote it, or a later one."
        )


def shutting_down() -> Unavailable:
    return Unavailable("shutting_down", "The server is shutting down. Retry on another.")


def went_back(message: str) -> Unavailable:
    return Unavailable("journal_went_back", message)


def disk_full(what: str) -> NoRoom:
    return NoRoom("disk_full", f"The disk is full, so {what} cannot be written. Free some space.")


@contextmanager
def writing_to_disk(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(what) from error
        message = f"The disk failed while {what} was written ({error.strerror or error}). Retry."
        raise Unavailable("storage_unavailable", message) from error
