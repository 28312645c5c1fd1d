import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.server import wait_until

# What a container runtime would do, since `buildah run` has no read-only root and no process 1.
_ISOLATE = """
root=$1 data=$2 tmp=$3 user=$4
shift 4
mount --bind "$root" "$root"
mount -o remount,bind,ro "$root"
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
mount --rbind /dev "$root/dev"
mount --bind "$data" "$root/data"
[ "$tmp" = no ] || mount -t tmpfs tmpfs "$root/tmp"
exec chroot --userspec="$user" --groups= "$root" env --ignore-environment --chdir=/data "$@"
"""


class Image:
    def __init__(self, container, data):
        self.root, self.data = buildah("mount", container), data
        self.config = json.loads(buildah("inspect", container))["OCIv1"]["config"]
        # A new volume starts with the owner that its folder has in the image.
        folder = Path(self.root, "data").stat()
        data.mkdir()
        os.chown(data, folder.st_uid, folder.st_gid)

    def command(self, *arguments, entrypoint=None, tmp=True, **env):
        """Runs as the image's user and with its environment, on a read-only root."""
        return [
            *("unshare", "--mount", "--pid", "--fork", "--kill-child"),
            *("sh", "-ec", _ISOLATE, "sh", self.root, self.data, "yes" if tmp else "no"),
            self.config["User"],
            *self.config["Env"],
            *(f"{name}={value}" for name, value in {"TPU_SKIP_MDS_QUERY": 1, **env}.items()),
            *(entrypoint or self.config["Entrypoint"]),
            *arguments,
        ]

    def run(self, *arguments, **options):
        """To its end, and with no network, so that libtpu can ask no metadata server."""
        command = ["unshare", "--net", *self.command(*arguments, **options)]
        return subprocess.run(command, capture_output=True, text=True)

    @staticmethod
    def process_one(process):
        """The id, out here, of the container's first process."""
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        return int(wait_until(children.read_text, "a container"))

    def kill_all(self):
        """`--kill-child` misses them: the kernel forgets that signal when the user changes."""
        for root in Path("/proc").glob("[0-9]*/root"):
            with suppress(OSError):
                if root.samefile(self.root):
                    os.kill(int(root.parent.name), signal.SIGKILL)


def buildah(*arguments):
    return subprocess.check_output(["buildah", *arguments], text=True).strip()


@pytest.fixture
def image(tmp_path):
    container = buildah("from", "--pull-never", os.environ["IMAGE"])
    try:
        image = Image(container, tmp_path / "volume")
        yield image
        image.kill_all()
    finally:
        buildah("rm", container)
