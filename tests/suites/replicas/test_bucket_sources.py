"""Folders of parts in a real S3 server: unfinished, compressed, or with a name past reading."""

import gzip
from urllib.parse import quote

import httpx
import pytest

from app.store.files.bucket import Bucket
from app.transfer.sources.bucket import ObjectRoot
from tests.api.support import Api
from tests.support.server import Server
from tpu.errors import Invalid


@pytest.fixture(scope="module")
def top(seaweed):
    return seaweed.new_prefix()


@pytest.fixture(scope="module")
def api(seaweed, top, tmp_path_factory):
    data = tmp_path_factory.mktemp("bucket") / "data"
    with Server(data, "--import-root", top, env=seaweed.env()) as server:
        yield Api(server)


def test_compressed_parts_in_natural_order(seaweed, top, api):
    for number in (10, 2):
        seaweed.store(top).put(f"gz/part-{number}.csv.gz", gzip.compress(b"1,%d,0\n" % number))
    t = api.engine()
    t.load(b"", "csv", source="gz/part-2.csv.gz")
    assert t.rows([1]) == [[2, 0]]
    t.load(b"", "csv", source="gz/", mode="replace")
    assert t.rows([1]) == [[10, 0]]
    seaweed.store(top).put("gz/part-3.csv.gz", gzip.compress(b"1,3,0\n")[:-1])
    with t.refuses(422, "invalid_file", says="'part-3.csv.gz' is cut short"):
        t.load(b"", "csv", source="gz/", mode="replace")


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("_temporary/0/part-1.csv", "_temporary"),
        ("part-1-of-2.csv", "1 of the 2"),
        ("part\n1.csv", "part\\n1.csv"),
        ("part\x011.csv", "control character"),
    ],
    ids=["running", "counted", "unlisted", "listed otherwise"],
)
def test_a_folder_that_cannot_be_read_whole_changes_nothing(seaweed, top, api, name, says):
    t = api.create_t()
    for each in ("part-0.csv", name):
        # Through the filer, since obstore would not send such a name.
        path = quote(f"{top.removeprefix('s3://')}/{t.name}/{each}")
        url = f"http://127.0.0.1:{seaweed._ports['filer.port']}/buckets/{path}"
        httpx.put(url, content=b"0,9,9\n", trust_env=False).raise_for_status()
    with t.refuses(422, "invalid_source", "source", says=says):
        t.load(b"", "csv", source=f"{t.name}/", mode="replace")


def test_a_job_that_starts_after_the_copy_is_noticed(seaweed, top, tmp_path, monkeypatch):
    for name, value in seaweed.env().items():
        monkeypatch.setenv(name, value)
    seaweed.store(top).put("late/part-0.csv", b"1,1\n")
    source = ObjectRoot(Bucket(top, "--import-root", 10)).fetch("late/", tmp_path, lambda: None)
    seaweed.store(top).put("late/_temporary/0/part-1.csv", b"2,2\n")
    with pytest.raises(Invalid, match="_temporary"):
        source.check_whole()
