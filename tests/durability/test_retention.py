"""The way back stays open, however often heavy training has snapshots taken."""

import time
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from app.store.snapshots import history, taking
from tests.durability.embedded import embedded
from tests.durability.helpers import create, look_up, restore, snapshot_versions
from tests.support.server import Server, wait_until

HOUR = 3600
PACKED = {"content-type": "application/msgpack", "accept": "application/json"}


def rewrite(server, value, rows=1024, engine="e"):
    """Sets 4 KiB rows of the table `t` to one value, and gives the reply."""
    values = np.full((rows, 1024), value, "<f4").tobytes()
    body = msgspec.msgpack.encode({"upsert": {"t": {"keys": [*range(rows)], "values": values}}})
    return server.http.post(f"/v1/engines/{engine}/update", content=body, headers=PACKED)


def test_the_first_snapshot_of_the_interval_outlasts_heavy_training(tmp_path):
    # With the default, the hour could turn during the test.
    with Server(tmp_path / "data", "--snapshot-interval", 1e12, brisk=True) as server:
        create(server, "e", t={"dim": 1024})

        def listed():
            return snapshot_versions(server, pinned=False)

        taken = []
        for value in range(4):
            version = [rewrite(server, value).json()["version"] for _ in range(16)][-1]
            wait_until(lambda version=version: version in listed(), "a snapshot")
            taken.append(version)
        wait_until(lambda: taken[1] not in listed(), "collection")
        assert listed() == [taken[0], *taken[2:]]
        restore(server, "back", "e", taken[0])
        assert look_up(server, "back", [5]) == [[0] * 1024]
        restore(server, "gone", "e", taken[1], status=404)


@pytest.mark.parametrize("idle_intervals", [0, 0.5, 1.9, 7])
def test_a_version_from_before_a_bad_run_is_kept_for_an_interval(
    tmp_path, node, monkeypatch, idle_intervals
):
    clock = SimpleNamespace(now=time.time())
    for module in (history, taking):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: clock.now))

    def pass_time(intervals, training):
        for _ in range(round(10 * intervals)):
            clock.now += HOUR / 10
            if training:
                store.update("e", {"upsert": {"t": {"keys": [1], "values": [[clock.now]]}}})
            if training or store.store.snapshots.is_due(store.store.identity.created_at):
                store.snapshot()
            store.tidy()
            assert len(kept()) <= 5

    def kept():
        return [snapshot.version for snapshot in store.store.snapshots.listed()]

    with embedded(tmp_path, node) as store:
        store.create("e", t={"dim": 1})
        pass_time(2, training=True)
        pass_time(idle_intervals, training=False)
        good = store.catalog.version
        pass_time(0.9, training=True)
        assert min(kept()) <= good
        store.restore("back", "e", min(kept()))
        pass_time(1.2, training=True)
        assert min(kept()) > good
