"""Compressed bodies and sources."""

import gzip
import io
import tarfile
import zipfile
from itertools import pairwise

import numpy as np
import pytest

from tests.api.files import npy
from tests.api.support import T_ROWS, Api, meanwhile, refused
from tests.api.test_import import FILES
from tests.support.server import Server

GZIP = {"content-encoding": "gzip"}
TEXT = b"1,1,2\n2,3,4\n"
WHOLE = gzip.compress(TEXT, mtime=0)
DAMAGED = {
    "cut in the header": (WHOLE[:5], "cut short"),
    "cut in the data": (WHOLE[:-12], "cut short"),
    "cut in the trailer": (WHOLE[:-1], "cut short"),
    "second member cut": (WHOLE + WHOLE[:1], "cut short"),
    "bad CRC": (WHOLE[:-8] + bytes([WHOLE[-8] ^ 1]) + WHOLE[-7:], "data check"),
    "bad length": (WHOLE[:-1] + b"\x01", "length check"),
    "trailing junk": (WHOLE + b"3,5,6\n", "after"),
    "not compressed": (TEXT, "not gzip"),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("compressed")


@pytest.fixture(scope="module")
def server(root):
    with Server(root / "data", "--import-root", root, devices=2) as running:
        yield running


@pytest.fixture(params=["body", "source"])
def load(request, root):
    """Sends compressed bytes in one way or the other."""

    def load(engine, content, format="csv", **parameters):
        if request.param == "body":
            return engine.load(content, format, headers=GZIP, **parameters)
        (root / "file.gz").write_bytes(content)
        return engine.load(b"", format, source="file.gz", **parameters)

    return load


@pytest.mark.parametrize("format", FILES)
def test_each_format_is_inflated(placed, load, format):
    t, (content, _, keys) = placed.engine(), FILES[format]
    content = content.encode() if isinstance(content, str) else content
    load(t, gzip.compress(content), format, placement=placed.placement)
    assert t.rows(keys) == T_ROWS[:2]


def test_members_are_joined_wherever_they_end(plain, load, random):
    t, rows = plain.engine(), random.normal(size=(100_000, 8)).astype(np.float32)
    content = npy(rows)
    ends = [0, 0, 1, *sorted(random.integers(2, len(content), 40)), len(content)]
    members = [gzip.compress(content[a:b], 1) for a, b in pairwise(ends)]
    load(t, b"".join(members) + bytes(512), "npy", placement="host")
    np.testing.assert_array_equal(t.feature(range(len(rows)))["values"], rows)


@pytest.mark.parametrize(("content", "says"), DAMAGED.values(), ids=DAMAGED)
def test_damage_is_named_and_changes_nothing(plain, server, load, content, says):
    t = plain.create_t()
    with t.refuses(422, "invalid_file", says=says):
        load(t, content, mode="replace")
    assert not list(server.data_dir.glob("scratch/*"))


def test_a_folder_may_mix_plain_and_compressed_parts(plain, root):
    (folder := root / "parts").mkdir()
    (folder / "part-1.csv.gz").write_bytes(WHOLE)
    (folder / "part-2.csv").write_bytes(b"2,0,0\n3,5,6\n")
    (folder / "part-3.csv.gz").write_bytes(gzip.compress(b""))
    (folder / "part-10.csv.GZ").write_bytes(gzip.compress(b"2,3,4\n"))
    t = plain.engine()
    t.load(b"", "csv", source="parts/", placement="host")
    assert t.rows([1, 2, 3]) == T_ROWS[:3]
    for content in (WHOLE[:-1], b"", gzip.compress(b"4,1,x\n")):
        (folder / "part-4.csv.gz").write_bytes(content)
        with t.refuses(422, "invalid_file", says="part-4.csv.gz"):
            t.load(b"", "csv", source="parts/", mode="replace")


def test_a_small_file_that_inflates_enormously_takes_little_memory(tmp_path):
    bomb = gzip.compress(bytes(128 << 20), 1)
    (tmp_path / "bomb.gz").write_bytes(bomb)
    with Server(tmp_path / "data", "--import-root", tmp_path) as server:
        t = Api(server).create_t()
        t.load(WHOLE, "csv", "warm", headers=GZIP)
        before = server.memory("VmHWM")
        with meanwhile(lambda: t.rows([0]), threads=1, pause_seconds=0.05):
            with refused(422, says="zero byte"):
                t.load(bomb, "csv", "u", headers=GZIP)
            with refused(422, says="zero byte"):
                t.load(b"", "csv", "u", source="bomb.gz")
        assert server.memory("VmHWM") - before < 64 << 20
        assert not list(server.data_dir.glob("scratch/*"))


@pytest.mark.parametrize("sent_as", ["br", "deflate", "zstd", "gzip, gzip"])
def test_other_encodings_are_refused(plain, sent_as):
    with refused(415, "unsupported_encoding", says="as gzip"):
        plain.engine().load(TEXT, "csv", headers={"content-encoding": sent_as})


@pytest.mark.parametrize("format", FILES)
def test_a_wrapper_that_was_not_declared_is_named(plain, format):
    zipped, tarred = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("rows.csv", TEXT)
    with tarfile.open(fileobj=tarred, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("rows.csv"))
    for content, headers, says in [
        (WHOLE, {}, "Content-Encoding: gzip"),
        (zipped.getvalue(), {}, "zip archive"),
        (gzip.compress(zipped.getvalue()), GZIP, "zip archive"),
        (tarred.getvalue(), GZIP, "tar archive"),
    ]:
        with refused(422, "invalid_file", says=says):
            plain.engine().load(content, format, headers=headers)


def test_a_repeat_may_be_compressed_anew(plain):
    t, headers = plain.engine(), GZIP | {"idempotency-key": "k"}
    first = t.load(WHOLE, "csv", headers=headers, placement="host")
    assert t.load(gzip.compress(TEXT, mtime=1), "csv", headers=headers, placement="host") == first
