"""The snapshot folder goes away under a running server, as a mount does, and comes back."""

from contextlib import contextmanager

import pytest

from app.store.errors import Away
from app.store.files.local import LocalFiles
from app.store.files.marker import MARKER
from app.store.files.mounted import MountedFiles
from tests.durability.helpers import (
    create,
    everything,
    import_csv,
    restart,
    restore,
    snapshot_versions,
    upsert,
)
from tests.support.server import Server, wait_until

FOREIGN = {MARKER: "another journal's\n", "snapshot-000000000001-ab/manifest.json": "{}"}


@contextmanager
def replaced(folder, files):
    """By a folder of `files`, or by nothing. Checks that the stand-in is left as it was."""
    real = folder.rename(folder.with_name("real"))
    if files is not None:
        folder.mkdir()
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
    yield
    found = {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}
    assert (found if folder.exists() else None) == files
    if folder.exists():
        folder.rename(folder.with_name("stand-in"))
    real.rename(folder)


@pytest.mark.parametrize("stand_in", [None, {}, FOREIGN], ids=["nothing", "empty", "foreign"])
def test_nothing_is_acknowledged_into_the_wrong_folder(tmp_path, stand_in):
    mount = tmp_path / "mount"
    with Server(tmp_path / "data", "--snapshots", mount) as server:
        create(server, "e", t={"dim": 1})
        version = import_csv(server, "e", "t", "1,7\n")["version"]
        with replaced(mount, stand_in):
            for refused in (
                import_csv(server, "e", "t", "1,8\n", status=503),
                server.call("POST", "/v1/snapshots", status=503),
                restore(server, "copy", "e", version, status=503),
            ):
                assert refused["error"]["code"] == "storage_unavailable"
                assert str(mount / MARKER) in refused["error"]["message"]
            upsert(server, "e", [2], [[9]])
        restore(server, "copy", "e", version)
        before = everything(server)
        assert everything(restart(server, "--snapshots", mount)) == before


def test_automatic_snapshots_wait_for_the_folder(tmp_path):
    mount = tmp_path / "mount"
    with Server(tmp_path / "data", "--snapshots", mount, "--snapshot-interval", 0.1) as server:
        with replaced(mount, {}):
            version = create(server, "e", t={"dim": 1})
            wait_until(lambda: server.log.count("Mount it again") >= 3, "three attempts")
            assert snapshot_versions(server, pinned=False) == []
        wait_until(lambda: snapshot_versions(server, pinned=False) == [version], "a snapshot")


def test_a_folder_that_goes_away_during_a_write_fails_it(tmp_path):
    class Dropping(LocalFiles):
        def write(self, name, data):
            (tmp_path / MARKER).unlink()
            super().write(name, data)

    (tmp_path / MARKER).write_text("id\n")
    with pytest.raises(Away):
        MountedFiles(Dropping(tmp_path), lambda: "id").write("load-1/part", b"rows")
