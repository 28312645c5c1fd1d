"""A disk that knows what was synced, and so what a power cut would leave."""

import errno
import shutil

from app.store.files.disk import Disk

SYNCS = "contents", "new name", "new folder"


class Inode:
    def __init__(self, contents):
        self.now, self.synced = contents, type(contents)()


class PowerDisk(Disk):
    """Does the real calls but for fsync, and models them: a file is bytes and a folder a dict.

    `before_call` runs before each. The call numbered `failing` fails, a write of it half done. The
    syncs of the kind `skipped` do nothing, as if they had been removed from the code.
    """

    def __init__(self, root, *, failing=None, fault=errno.EIO, skipped=None):
        self.calls = []
        self.before_call = lambda: None
        self._root, self._top = root, Inode({})
        self._failing, self._fault, self._skipped = failing, fault, skipped

    def make_folder(self, path):
        self._call("make_folder")
        super().make_folder(path)
        self._inode(path.parent).now[path.name] = Inode({})

    def write(self, path, data):
        if len(self.calls) == self._failing:
            data = data[: len(data) // 2]
        super().write(path, data)
        self._inode(path.parent).now[path.name] = Inode(bytes(data))
        self._call("write")

    def rename(self, source, target):
        self._call("rename")
        super().rename(source, target)
        self._inode(target.parent).now[target.name] = self._inode(source.parent).now.pop(
            source.name
        )

    def sync(self, path):
        kind = {"write": "contents", "rename": "new name", "make_folder": "new folder"}
        kind = kind.get(self.calls[-1], "other")
        self._call(kind)
        if kind != self._skipped:
            inode = self._inode(path)
            inode.synced = inode.now.copy() if path.is_dir() else inode.now

    def cut(self, target, *, names_survive):
        """Writes what would be left. A file system may save a name before the file's contents.

        SQLite has synced each of its commits, so its files are copied as they are.
        """
        self._leave(self._top, self._root, target, names_survive)
        for name in ("journal.sqlite", "journal.sqlite-wal"):
            if (self._root / name).exists():
                shutil.copy(self._root / name, target)
        return target

    def _leave(self, inode, source, target, names_survive):
        if isinstance(inode.synced, bytes):
            target.write_bytes(inode.synced)
            return
        target.mkdir()
        for name, child in (inode.now if names_survive else inode.synced).items():
            # Deletions are never synced. The worst is that they last, for a folder that is needed.
            if isinstance(child.synced, bytes) or (source / name).exists():
                self._leave(child, source / name, target / name, names_survive)

    def _inode(self, path):
        inode = self._top
        for name in path.relative_to(self._root).parts:
            inode = inode.now[name]
        return inode

    def _call(self, name):
        self.before_call()
        self.calls.append(name)
        if len(self.calls) - 1 == self._failing:
            raise OSError(self._fault, "injected")
