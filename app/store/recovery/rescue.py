"""What a replica does when the shared journal has gone back, as in a failover that loses commits.

It saves its tables and waits for an operator. Its `rescue-` folder is both the copy and the
signal: no replica starts while one stands.
"""

import logging
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from app.store.database.note import Note
from app.store.encoding.manifest import MANIFEST, CatalogCopy
from app.store.encoding.parts import Folder
from app.store.errors import Damaged, Missing, went_back
from app.store.files.folder_names import folders_among
from app.store.files.interface import Files
from app.store.journal.chain import Journal, Position
from tpu.engine.catalog import Catalog
from tpu.errors import EmbeddingError, NoRoom

HEAD_FILE = "replica.head"
_PREFIX, _NOTICE = "rescue-", "notice.txt"
_REMEDY = (
    "To keep the lost writes, go back to the old database, or start a new one with `tpu-embed "
    "load-backup`. To accept their loss, move {} out of the snapshot store."
)

log = logging.getLogger(__name__)


def signs_of_loss(files: Files, names: list[str], head: int) -> Iterator[str]:
    """The folders that show versions which the journal has lost. Read `head` after `names`."""
    snapshots = folders_among(names)
    for name in names:
        is_rescue = name.startswith(_PREFIX)
        # A bucket may go on listing a folder that has been emptied.
        proof = _NOTICE if is_rescue else MANIFEST
        if (is_rescue or snapshots.get(name, 0) > head) and _exists(Folder(files, name), proof):
            yield name


class Rescue:
    """For the writer's thread."""

    def __init__(
        self,
        catalog: Catalog,
        journal: Journal,
        files: Files,
        data_dir: Path,
        journal_id: Callable[[], str],
    ) -> None:
        self._catalog, self._journal, self._files = catalog, journal, files
        self._journal_id = journal_id
        self._note = Note(data_dir / HEAD_FILE)
        self._folder: Folder | None = None
        self._is_saved = False

    def note(self, position: Position) -> None:
        """So that a restart does not forget what this replica has served."""
        self._note.write(self._journal_id(), *position)

    def check_start(self) -> None:
        match self._note.read():
            case [journal_id, version, checksum, total, era] if journal_id == self._journal_id():
                position = Position(int(version), checksum, int(total), int(era))
                if not self._is_in_journal(position):
                    self._give_notice(position)
                    self._note.write()
        names = self._files.names()
        with self._journal.database.reading() as sql:
            head = self._journal.head(sql).version
        if signs := list(signs_of_loss(self._files, names, head)):
            places = ", ".join(map(self._files.location, signs))
            raise went_back(
                f"The journal has lost versions. {_REMEDY.format(places)} Once every replica is "
                "back on the old database, move out any rescue folder that remains."
            )

    def guard(self, position: Position) -> None:
        """Returns once the catalog, which is at `position`, may be dropped. Then `withdraw`."""
        if self._is_in_journal(position):
            return
        if self._folder and not _exists(self._folder, _NOTICE):
            log.warning("The loss of version %d has been accepted.", position.version)
            self._note.write()
            self._folder = None
            return
        if not self._is_saved:
            self._save(position)
        raise went_back(self._catalog.disowned or "")

    def withdraw(self) -> None:
        """When the journal holds this replica's version, or its loss is accepted."""
        if self._folder:
            self._files.delete(self._folder.name)
        self._folder, self._is_saved, self._catalog.disowned = None, False, None

    def close(self) -> None:
        self._note.close()

    def _save(self, position: Position) -> None:
        """A SIGTERM waits for this: it may be the last copy."""
        lacks = (
            f"The journal lacks version {position.version}, which this replica has applied: a "
            "failover or a restore has taken it back."
        )
        self._catalog.disowned = self._catalog.disowned or f"{lacks} Do not stop this replica."
        try:
            folder = self._folder = self._folder or self._give_notice(position)
            with self._catalog.paused:
                copy = CatalogCopy(self._catalog)
            with copy:
                copy.save(Folder(self._files, folder.name), position, time.time())
        except EmbeddingError as error:
            if isinstance(error, NoRoom):
                # That has deleted the folder, which must not pass for an operator's step.
                self._folder = None
            self._catalog.disowned = f"{lacks} Do not stop it, since it cannot save: {error}"
            return
        self._is_saved = True
        self._note.write()
        place = self._files.location(folder.name)
        self._catalog.disowned = f"{lacks} It is saved in {place}. {_REMEDY.format('that folder')}"

    def _give_notice(self, position: Position) -> Folder:
        folder = Folder(self._files, f"{_PREFIX}{position.version:012}-{secrets.token_hex(6)}")
        text = f"The journal has lost version {position.version}. {_REMEDY.format('this folder')}\n"
        folder.write(_NOTICE, text.encode())
        return folder

    def _is_in_journal(self, position: Position) -> bool:
        with self._journal.database.reading() as sql:
            return self._journal.descends_from(sql, position)


def _exists(folder: Folder, file: str) -> bool:
    try:
        folder.read(file)
    except Damaged as error:
        # A failing disk must not pass for an operator's step.
        return not isinstance(error, Missing)
    return True
