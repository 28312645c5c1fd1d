"""A volume that the server itself would fill: by training, or with files on their way through."""

import gzip
import io
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from tests.durability.helpers import (
    ADAM,
    create,
    look_up,
    restart,
    restore,
    snapshot_versions,
    update,
)
from tests.durability.test_retention import rewrite
from tests.support.server import wait_until

MiB = 1 << 20


def fill(server, size):
    """A table of so many MiB."""
    create(server, "e", t={"dim": 1024, "key": "index", "rows": 256 * size})


def train(server, steps):
    """A MiB at a time. A refusal must pass by itself."""
    for value in range(steps):

        def written(value=value):
            reply = rewrite(server, value, rows=256)
            assert reply.status_code in (200, 507), reply.text
            return reply.is_success

        wait_until(written, f"write {value}", seconds=30)
    assert look_up(server, "e", [255]) == [[steps - 1] * 1024]


@pytest.mark.parametrize(
    ("volume", "table", "apart"), [(48, 4, None), (64, 24, None), (24, 24, 56), (128, 24, 56)]
)
def test_training_goes_on_however_often_it_would_fill_the_volume(on_volume, volume, table, apart):
    server = on_volume(volume, snapshots=apart)
    fill(server, table)
    train(server, 3 * volume)
    flags = server.flags
    assert look_up(restart(server, *flags), "e", [0]) == [[3 * volume - 1] * 1024]
    train(server, volume)


def test_tables_that_outgrow_the_volume_are_refused_until_rows_are_deleted(on_volume):
    server = on_volume(48)
    create(server, "e", t={"dim": 1024})

    def add(first):
        rows = {"keys": [*range(first, first + 64)], "values": [[1] * 1024] * 64}
        return update(server, "e", {"upsert": {"t": rows}}, status=(200, 507))

    full = next(first for first in range(0, 1 << 20, 64) if "error" in add(first))
    assert full * 4096 > 16 * MiB
    assert "next snapshot" in add(full)["error"]["message"]
    update(server, "e", {"delete": {"t": {"keys": [*range(256, full)]}}})
    train(server, 100)


def test_exports_that_are_not_read_fail_no_write(on_volume):
    server = on_volume(96)
    fill(server, 16)
    statuses = []
    with ExitStack() as readers:
        for _ in range(7):
            reader = readers.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            reader.sendall(b"GET /v1/engines/e/tables/t/export?format=npy HTTP/1.1\r\n\r\n")
            statuses.append(reader.recv(12)[9:])
        assert (statuses[0], statuses[-1]) == (b"200", b"507")
        for value in range(60):
            assert rewrite(server, value, rows=256).status_code == 200


@pytest.mark.parametrize("bulk", ["upload", "gzip", "import", "restore", "snapshot"])
def test_no_bulk_write_takes_the_room_that_updates_need(on_volume, bulk):
    server = on_volume(64)
    fill(server, 8)
    np.save(
        file := io.BytesIO(),
        np.ones((256 * (70 if bulk in ("upload", "gzip") else 30), 1024), "f4"),
    )

    def attempt(number):
        if bulk == "restore":
            point = {"engine": "e", "version": server.call("GET", "/v1/engines")["version"]}
            return server.http.post(f"/v1/engines/old-{number}/restore", json=point)
        if bulk == "snapshot":
            update(server, "e", {"delete": {"t": {"keys": [999]}}})
            return server.http.post("/v1/snapshots")
        path = "/v1/engines/other/tables/t/import?format=npy&mode=replace"
        if bulk == "gzip":
            small = gzip.compress(file.getvalue(), 1)
            return server.http.post(path, content=small, headers={"content-encoding": "gzip"})
        return server.http.post(path, content=file.getvalue())

    with ThreadPoolExecutor(1) as pool:
        refused = pool.submit(lambda: next(n for n in range(20) if attempt(n).status_code == 507))
        while not refused.done():
            assert rewrite(server, 1, rows=1).status_code == 200
            assert shutil.disk_usage(server.data_dir).free > 2 * MiB
        refused.result()
    train(server, 100)


def test_room_is_kept_to_erase_a_large_change_from_before_a_restart(on_volume):
    server = on_volume(96)
    fill(server, 18)
    assert rewrite(server, 1, rows=256 * 18).is_success
    train(restart(server), 200)


@pytest.mark.parametrize("grown_by", ["a table", "an optimizer", "an import"])
def test_room_is_made_before_a_small_change_makes_the_snapshot_large(on_volume, tmp_path, grown_by):
    server = on_volume(96, "--import-root", tmp_path)
    fill(server, 12 if grown_by == "an optimizer" else 1)
    train(server, 35 if grown_by == "an import" else 60)
    if grown_by == "a table":
        create(server, "big", t={"dim": 1024, "key": "index", "rows": 256 * 36})
    elif grown_by == "an optimizer":
        server.call("PATCH", "/v1/engines/e/tables/t", {"optimizer": ADAM})
    else:
        np.save(tmp_path / "big.npy", np.ones((256 * 32, 1024), "f4"))
        server.call("POST", "/v1/engines/big/tables/t/import?format=npy&source=big.npy")
    train(server, 100)


@pytest.mark.parametrize(
    ("apart", "table", "size", "status"),
    [(None, 1, 40, 507), (None, 1, 28, 507), (None, 6, 24, 507), (96, 1, 25, 200)],
)
def test_the_way_back_is_not_given_up_where_that_cannot_help(on_volume, apart, table, size, status):
    server = on_volume(96, "--snapshot-interval", 1e12, snapshots=apart)
    fill(server, table)
    train(server, 100)
    first = wait_until(lambda: snapshot_versions(server, pinned=False), "a snapshot")[0]
    (server.data_dir / "ballast").write_bytes(bytes(8 * MiB))
    create(server, "big", t={"dim": 1024})
    assert rewrite(server, 1, rows=256 * size, engine="big").status_code == status
    restore(server, "back", "e", first)
