"""Snapshots and imports in a real S3 server."""

from pathlib import Path
from tempfile import mkdtemp

import pytest

from app.store.errors import Away, Damaged
from app.store.files.bucket import Bucket, ObjectFiles
from app.store.files.marker import MARKER
from app.transfer.sources.bucket import ObjectRoot
from tests.durability.helpers import ASYNC, everything
from tests.suites.replicas.cluster import (
    HASTY,
    count,
    create_counter,
    patiently,
    step,
    unready_because,
)
from tests.support.relay import Relay, lose_request
from tests.support.server import Server, wait_until
from tpu.errors import Conflict

LONG_NAME = "part-00002-0f8fad5b-d9cb-469f-a165-70867728950e-c000.snappy.csv"


@pytest.fixture
def relay(seaweed, monkeypatch):
    with Relay(seaweed.port) as relay:
        for name, value in seaweed.env(relay.port).items():
            monkeypatch.setenv(name, value)
        yield relay


def files_at(url, timeout=10):
    return ObjectFiles(Bucket(url, "--snapshots", timeout))


def test_files_stay_within_their_prefix_and_folder(seaweed, relay):
    prefix = seaweed.new_prefix()
    files, neighbour = files_at(f"{prefix}/"), files_at(f"{prefix}-2")
    for name in MARKER, "a/1", "a/2", "ab/1":
        files.write(name, name.encode())
    assert (files.names(), neighbour.names()) == (["a", "ab", MARKER], [])
    files.delete("a")
    files.delete("never-there")
    assert files.read("ab/1") == b"ab/1"
    with pytest.raises(Damaged, match=f"{prefix}/a/1"):
        files.read("a/1")


def test_no_fault_of_the_store_is_taken_for_damage(seaweed, relay, monkeypatch):
    prefix = seaweed.new_prefix()
    files_at(prefix).write(MARKER, b"id")

    def all_fail(files, cause):
        for work in files.names, lambda: files.read("a/1"), lambda: files.delete("a"):
            with pytest.raises(Away, match=cause):
                work()

    all_fail(files_at("s3://no-such-bucket/x"), "NoSuchBucket")
    with pytest.raises(Away):
        files_at(seaweed.new_prefix()).read("a/1")
    with monkeypatch.context() as patched:
        patched.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        all_fail(files_at(prefix), "cannot be reached")
    relay.flowing.clear()
    all_fail(files_at(prefix, timeout=0.1), "cannot be reached")
    relay.refusing = True
    all_fail(files_at(prefix, timeout=0.1), "cannot be reached")


def test_an_embedded_server_waits_for_its_bucket(seaweed, relay, tmp_path):
    flags = "--snapshots", seaweed.new_prefix(), *HASTY
    with Server(tmp_path / "data", *flags, env=seaweed.env(relay.port)) as server:
        patiently(server, "POST", "/v1/engines/e/tables/t/import?format=csv", content="1,7,7\n")
        relay.go_away()
        refusal = server.call("POST", "/v1/snapshots", status=503)
        assert refusal["error"]["code"] == "storage_unavailable"
        server.stop()
        unready_because(server.spawn().wait_listening(), "cannot be reached")
        relay.refusing = False
        assert count(server.wait_ready()) == 7


def test_a_replica_without_the_bucket_holds_up_no_other(bucket_cluster):
    a, b = bucket_cluster.start(2, *HASTY)
    create_counter(a)
    count(b, step(a))
    b.to_bucket.go_away()
    path = "/v1/engines/e/tables/t/import?format=csv&mode=upsert"
    patiently(a, "POST", path, content="1,7,7\n")
    b.call("PUT", "/v1/aliases/x", {"engine": "e"}, status=503)
    version = step(a)
    assert count(b) == 1
    b.to_bucket.refusing = False
    assert count(b, version) == 8
    assert "damaged" not in b.log


def test_imports_from_a_bucket(bucket_cluster, seaweed):
    top = seaweed.new_prefix()
    objects = {
        "root/é 100%.csv": "1,3,3\n",
        "root/day/part-1.csv": "1,5,5\n",
        "root/day/part-0.csv": "1,4,4\n2,4,4\n",
        "root/day/_SUCCESS": "",
        "root/day/_logs/part-9.csv": "1,9,9\n",
        "root/day-2/part-0.csv": "1,6,6\n",
        "root/day-2/part-1.csv": "1,6,6\nbroken\n",
        f"root/day-3/{LONG_NAME}": "1,6,6\nbroken\n",
        "root/day-3/z.csv": "1,6,6\n",
        "root/wide\u3000space.csv": "1,2,2\n",
        "root-secret/file.csv": "1,8,8\n",
    }
    for name, text in objects.items():
        seaweed.store(top).put(name, text.encode())
    a, b = bucket_cluster.start(2, "--import-root", f"{top}/root")

    def load(source, status=200, **options):
        query = {"format": "csv", "mode": "replace", "source": source}
        path = "/v1/engines/e/tables/t/import"
        return a.call("POST", path, params=query, status=status, **options)

    a.to_bucket.on_next(b"GET ", lose_request)
    assert count(b, load("é 100%.csv")["version"]) == 3
    path = f"/v1/operations/{load(f'{top}/root/day/', 202, headers=ASYNC)['id']}"
    result = wait_until(lambda: b.call("GET", path)["result"], "the import")
    assert (result["rows"], count(b, result["version"])) == (2, 5)

    assert "part-1.csv" in load("day-2/", 422)["error"]["message"]
    assert LONG_NAME in load("day-3/", 422)["error"]["message"]
    assert count(b, load("wide\u3000space.csv")["version"]) == 2
    for source in "absent.csv", "absent/", "day", ".":
        assert load(source, 404)["error"]["code"] == "source_not_found", source
    outside = "../root-secret/file.csv", f"{top}/root-secret/file.csv", "/root/day/", "a\0", "./"
    for source in outside:
        assert load(source, 422)["error"]["code"] == "invalid_source", source
    assert load("%2E%2E/root-secret/file.csv", 404)
    a.to_bucket.go_away()
    assert load("day/", 503)["error"]["code"] == "storage_unavailable"
    assert everything(a) == everything(b)


def test_a_missing_bucket_or_a_changed_part_is_named(seaweed, relay, tmp_path):
    def fetch(url, source, check=lambda: None):
        scratch = Path(mkdtemp(dir=tmp_path))
        return ObjectRoot(Bucket(url, "--import-root", 10)).fetch(source, scratch, check)

    with pytest.raises(Away, match="NoSuchBucket"):
        fetch("s3://no-such-bucket/in", "a.csv")
    top = seaweed.new_prefix()
    for name in "day/a.csv", "day/b.csv":
        seaweed.store(top).put(name, b"1,1\n")
    with pytest.raises(Conflict, match=r"'b\.csv' was changed"):
        fetch(top, "day/", lambda: seaweed.store(top).put("day/b.csv", b"1,2\n"))
    with pytest.raises(Conflict, match=r"'b\.csv' was changed, added or deleted"):
        fetch(top, "day/", lambda: seaweed.store(top).delete("day/b.csv"))
    with pytest.raises(Conflict, match="'day/' was changed"):
        fetch(top, "day/", lambda: seaweed.store(top).delete("day/a.csv"))
    seaweed.store(top).put("day/a.csv", b"1,1\n")
    with pytest.raises(Conflict, match=r"'c\.csv' was changed, added"):
        fetch(top, "day/", lambda: seaweed.store(top).put("day/c.csv", b"3,3\n"))
