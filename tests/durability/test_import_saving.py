"""An import saves rows while it reads them. What it saved must be the table that it built."""

import errno
import sys
from pathlib import Path

import pytest
import safetensors.numpy

from app.store.files.disk import Disk
from tests.durability.embedded import embedded
from tests.durability.helpers import ADAM
from tpu.errors import Invalid, NoRoom

SPECS = [
    {},
    {"key": "string", "dtype": "int8"},
    {"key": "uint64", "dtype": "bfloat16", "placement": "device"},
    {"optimizer": ADAM},
]
DISTINCT = ["1,1,1\n2,2,2\n2,3,3\n", "3,4,4\n", "4,5,5\n5,6,6\n"]
REPEATING = ["1,1,1\n2,2,2\n", "3,4,4\n1,7,7\n", "4,5,5\n5,6,6\n"]


@pytest.fixture(autouse=True)
def each_part_is_a_piece(monkeypatch):
    monkeypatch.setattr("app.formats.common.assembly.PIECE_BYTES", 1)


class Filling(Disk):
    def __init__(self, failing_part):
        self._name = f"{failing_part:06}"

    def write(self, path, data):
        if path.name.startswith(self._name):
            raise OSError(errno.ENOSPC, "No space left on device")
        super().write(path, data)


def saved_files(folder):
    return list(folder.glob("snapshots/load-*/*"))


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize(("parts", "files"), [(DISTINCT, 3), (REPEATING, 1)])
def test_each_row_is_saved_once_and_recovers_to_its_bits(tmp_path, node, spec, parts, files):
    with embedded(tmp_path, node) as store:
        store.create("e", t={"dim": 2} | spec)
        store.import_csv("e", "t", parts, "replace")
        before = store.contents()
    saved = [len(safetensors.numpy.load_file(file)["values"]) for file in saved_files(tmp_path)]
    assert (len(saved), sum(saved)) == (files, 5)
    with embedded(tmp_path, node) as store:
        assert store.contents() == before


def test_what_was_saved_of_a_file_that_ends_badly_is_collected(tmp_path, node):
    with embedded(tmp_path, node) as store:
        store.create("e", t={"dim": 2})
        before = store.contents()
        with pytest.raises(Invalid):
            store.import_csv("e", "t", [*DISTINCT, "6,1,1\n7,1,inf\n"], "replace")
        assert saved_files(tmp_path)
        store.tidy()
        assert (store.contents(), saved_files(tmp_path)) == (before, [])


@pytest.mark.parametrize("failing", [1, 2, 3])
def test_a_failure_to_save_any_piece_fails_the_import(tmp_path, node, failing):
    with embedded(tmp_path, node, Filling(failing)) as store:
        store.create("e", t={"dim": 2})
        before = store.contents()
        with pytest.raises(NoRoom):
            store.import_csv("e", "t", DISTINCT, "replace")
        assert (store.contents(), saved_files(tmp_path)) == (before, [])


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_an_import_that_fills_the_disk_keeps_no_upload_open(tmp_path, node):
    with (
        embedded(tmp_path, node, Filling(1)) as store,
        pytest.raises(NoRoom) as kept_by_a_caller,
    ):
        store.import_csv("e", "t", DISTINCT, "replace")
    still_open = [str(link.resolve()) for link in Path("/proc/self/fd").iterdir()]
    assert [path for path in still_open if "/part-" in path] == [], kept_by_a_caller
