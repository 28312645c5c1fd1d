"""Snapshots hold one version, and come when they are due."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import safetensors.numpy

from app.transfer.exports import export_table
from tests.durability.embedded import embedded
from tests.durability.helpers import (
    ADAM,
    create,
    exported,
    restore,
    snapshot_versions,
    step,
)
from tests.support.server import wait_until

HOUR = 3600


def test_writes_between_its_pieces_do_not_tear_a_snapshot_or_export(tmp_path, node, placement):
    rng = random.Random(0)

    def write(_rows=0):
        keys = rng.sample(range(80), 30)
        gradients = {"keys": keys[10:], "values": [[rng.random(), 1]] * 20}
        store.update("e", {"delete": {"t": {"keys": keys[:12]}}, "gradients": {"t": gradients}})

    def export(between):
        where = tmp_path, store.store.room
        with export_table(store.catalog, "e", "t", "safetensors", *where, between).file as file:
            tensors = safetensors.numpy.load(file.read())
        return {name: t[tensors["keys"].argsort()].tobytes() for name, t in tensors.items()}

    with embedded(tmp_path, node) as store:
        store.create("e", t={"dim": 2, "optimizer": ADAM, "placement": placement})
        store.catalog.find("e").tables["t"].piece_rows = 4
        for _ in range(4):
            write()
        assert export(lambda: None) == export(write)
        version, tables = store.contents()
        assert store.snapshot(progress=write).version == version < store.catalog.version - 5
        store.restore("then", "e", version)
        assert store.contents()[1]["then", "t"] == tables["e", "t"]
        latest = store.contents()
    with embedded(tmp_path, node) as store:
        assert store.contents() == latest


def test_a_racing_writer_does_not_tear_a_snapshot_or_export(server, placement):
    engine, done = f"torn-{placement}", threading.Event()
    spec = {"dim": 2, "optimizer": ADAM, "placement": placement}
    created = create(server, engine, t=spec)

    def write(name, number):
        step(server, name, [0, number // 2, number], [[1, number]] * 3)

    def keep_writing():
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count(1)):
            write(engine, number)

    with ThreadPoolExecutor(1) as pool:
        writer, seen, pinned = pool.submit(keep_writing), {}, set()
        try:
            while len(seen) < 4 and not writer.done():
                version, seen[version] = exported(server, engine, "t", times=False)
                pinned.add(server.call("POST", "/v1/snapshots")["version"])
        finally:
            done.set()
        writer.result()
    copies = list(seen.items())
    for version in pinned:
        restore(server, f"{engine}-{version}", engine, version)
        copies.append((version, exported(server, f"{engine}-{version}", "t", times=False)[1]))
        server.call("DELETE", f"/v1/snapshots/{version}")
    create(server, calm := f"{engine}-calm", t=spec)
    written = 0
    for version, copy in sorted(copies, key=lambda one: one[0]):
        while written < version - created:
            write(calm, written := written + 1)
        assert copy == exported(server, calm, "t", times=False)[1]


def test_a_snapshot_comes_early_when_the_journal_outgrows_the_tables(own):
    create(own, "e", t={"dim": 1024})
    body = msgspec.msgpack.encode(
        {"upsert": {"t": {"keys": list(range(1024)), "values": bytes(4 << 20)}}}
    )
    headers = {"content-type": "application/msgpack", "accept": "application/json"}
    for _ in range(16):
        assert snapshot_versions(own, pinned=False) == []
        own.call("POST", "/v1/engines/e/update", content=body, headers=headers)
    wait_until(lambda: snapshot_versions(own, pinned=False) == [17], "a snapshot")
