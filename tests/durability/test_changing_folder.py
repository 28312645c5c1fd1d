"""A job is still writing to the folder that is being imported."""

import gzip

import pytest

from app.transfer.sources.local import LocalRoot
from tests.durability.embedded import embedded
from tpu.errors import Conflict, Invalid


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root/day").mkdir(parents=True)
    (tmp_path / "root/day/a.csv").write_text("2,2\n")
    (tmp_path / "root/latest").symlink_to("day")
    return tmp_path / "root"


@pytest.fixture
def store(tmp_path, node):
    (tmp_path / "data").mkdir()
    with embedded(tmp_path / "data", node) as store:
        store.import_csv("e", "t", "1,1\n", None)
        yield store


@pytest.mark.parametrize("mode", ["replace", "upsert"])
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_part_that_is_added_refuses_the_import(store, root, tmp_path, mode, dry_run):
    before = store.contents()
    source = LocalRoot(root).fetch("day/", tmp_path, lambda: None)
    (root / "day/b.csv").write_text("3,3\n")
    with pytest.raises(Conflict, match=r"'b\.csv' was changed, added"):
        store.load("e", "t", source, tmp_path, mode=mode, dry_run=dry_run)
    assert store.contents() == before


def test_a_job_that_starts_meanwhile_refuses_the_import(store, root, tmp_path):
    before = store.contents()
    source = LocalRoot(root).fetch("day/", tmp_path, lambda: None)
    (root / "day/_temporary").mkdir()
    with pytest.raises(Invalid, match="still holds '_temporary'"):
        store.load("e", "t", source, tmp_path, mode="replace")
    assert store.contents() == before


def test_a_compressed_part_that_changes_once_inflated_refuses_the_import(store, root, tmp_path):
    (part := root / "day/b.csv.gz").write_bytes(gzip.compress(b"3,3\n"))
    source = LocalRoot(root).fetch("day/", tmp_path, lambda: None)
    part.write_bytes(part.read_bytes() * 2)
    with pytest.raises(Conflict, match=r"'b\.csv\.gz' was changed"):
        store.load("e", "t", source, tmp_path, mode="replace")


def test_a_marker_or_a_link_that_moves_on_is_no_change(store, root, tmp_path):
    source = LocalRoot(root).fetch("latest/", tmp_path, lambda: None)
    (root / "day/_SUCCESS").touch()
    (root / "latest").unlink()
    (root / "latest").symlink_to("next-day")
    store.load("e", "t", source, tmp_path, mode="replace")
    assert list(store.contents()[1]["e", "t"][2]) == [2]
