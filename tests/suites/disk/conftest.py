import subprocess
from contextlib import ExitStack

import pytest

from tests.support.server import Server


@pytest.fixture
def on_volume(tmp_path):
    """Starts a server whose data dir is a file system of so many MiB. Its log is elsewhere."""
    with ExitStack() as held:

        def mount(name, size):
            (folder := tmp_path / name).mkdir()
            mounting = ["mount", "-t", "tmpfs", "-o", f"size={size}m", "tmpfs", folder]
            subprocess.run(mounting, check=True)
            held.callback(subprocess.run, ["umount", folder], check=True)
            return folder

        def start(size, *flags, snapshots=None):
            flags += ("--snapshots", mount("snapshots", snapshots)) if snapshots else ()
            return held.enter_context(Server(mount("data", size), *flags, share_programs=False))

        yield start
