"""From an embedded data dir to PostgreSQL and a shared snapshot store."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.durability.helpers import ADAM, ASYNC, everything
from tests.suites.replicas.cluster import count, create_counter, step
from tests.support.hours import send_hour
from tests.support.relay import Relay, lose_reply, lose_request
from tests.support.server import FRESH, Server, wait_until


def command(cluster, *arguments, relay=None):
    journal = cluster.postgres.url(cluster.schema, relay and relay.port)
    done = subprocess.run(
        [*FRESH, *map(str, arguments), "--journal", journal, "--snapshots", cluster.snapshots],
        env=os.environ
        | {"JAX_PLATFORMS": "cpu"}
        | (cluster.seaweed.env() if cluster.seaweed else {}),
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout + done.stderr


def refusal(server):
    assert server.spawn().wait_exit() == 1
    return server.log


def test_nothing_is_lost(bucket_cluster, tmp_path):
    cluster, folder = bucket_cluster, tmp_path / "embedded"
    with Server(folder, "--snapshot-interval", 0.1) as old:
        create_counter(old)
        step(old, "long ago")
        operation = old.call("POST", "/v1/snapshots", status=202, headers=ASYNC)["id"]
        wait_until(lambda: old.call("GET", f"/v1/operations/{operation}")["result"], "a snapshot")
        step(old)
        with closing(sqlite3.connect(folder / "journal.sqlite")) as journal:
            floor = "SELECT MIN(version) FROM changes"
            wait_until(lambda: journal.execute(floor).fetchall() == [(3,)], "collection")
    with Server(folder) as old:
        old.call("PUT", "/v1/engines/e/tables/w", {"dim": 2, "key": "string", "optimizer": ADAM})
        for mode in "replace", "upsert":
            old.call(
                "POST", f"/v1/engines/e/tables/w/import?format=csv&mode={mode}", content="é,1,2"
            )
        for hour in (1, 2):
            send_hour(old, hour, engine="hourly").raise_for_status()
        gradient = {"w": {"keys": ["é"], "values": [[0.3, 0.7]]}}
        old.call("POST", "/v1/engines/e/update", {"gradients": gradient})
        old.call("PUT", "/v1/aliases/live", {"engine": "e"})
        versions = [step(old) for _ in range(3)]
        before, snapshots = everything(old), old.call("GET", "/v1/snapshots")
        status, output = command(cluster, "migrate", "--data-dir", folder)
        assert status == 1 and "Another server is using" in output
    assert "tpu-embed migrate" in refusal(cluster.replica(data_dir=folder))

    status, output = command(cluster, "migrate", "--data-dir", folder)
    assert status == 0 and f"version {versions[-1]}" in output, output
    assert "was migrated" in refusal(Server(folder))
    left_behind = cluster.replica("--snapshots", folder / "snapshots")
    assert "is not the snapshot store" in refusal(left_behind)
    assert command(cluster, "migrate", "--data-dir", folder)[0] == 0
    (folder / "snapshots").rename(folder / "out-of-reach")
    for server in cluster.replica(data_dir=folder).start(), cluster.replica().start():
        assert everything(server) == before
        assert server.call("GET", "/v1/snapshots") == snapshots
    assert step(server, "long ago") == 2
    assert server.call("GET", f"/v1/operations/{operation}")["result"] == {"version": 2}
    for version, counted in (2, 1), (versions[0], 3):
        point = {"engine": "e", "version": version}
        server.call("POST", f"/v1/engines/at-{version}/restore", point)
        assert count(server, engine=f"at-{version}") == counted
    assert count(server, step(server)) == 6


@pytest.mark.parametrize("fault", [lose_request, lose_reply])
def test_an_interrupted_migration_is_run_again(cluster, tmp_path, fault):
    folder = tmp_path / "embedded"
    with Server(folder, "--snapshots", cluster.snapshots) as old:
        create_counter(old)
        step(old)
        old.call("POST", "/v1/snapshots")
    status, output = command(cluster, "migrate", "--data-dir", folder)
    assert status == 1 and "Point --from-snapshots" in output
    arguments = "migrate", "--data-dir", folder, "--from-snapshots", cluster.snapshots
    with Relay(cluster.postgres.port) as relay:
        relay.on_next(b"COMMIT\0", fault)
        assert command(cluster, *arguments, relay=relay)[0] == 1
        assert "was migrated" in refusal(Server(folder, "--snapshots", cluster.snapshots))
        if fault is lose_request:
            assert "missing or empty" in refusal(cluster.replica())
            elsewhere = cluster.replica("--snapshots", tmp_path / "empty", data_dir=folder)
            assert "was migrated at version 2" in refusal(elsewhere)
        assert command(cluster, *arguments, relay=relay)[0] == 0
    assert count(cluster.replica().start()) == 1


def test_a_store_that_was_copied_beforehand_takes_the_old_ones_place(cluster, tmp_path):
    folder = tmp_path / "embedded"
    with Server(folder) as old:
        old.call("POST", "/v1/engines/e/tables/t/import?format=csv", content="1,7,7\n")
    shutil.copytree(folder / "snapshots", cluster.snapshots)
    assert command(cluster, "migrate", "--data-dir", folder)[0] == 0
    left_behind = cluster.replica("--snapshots", folder / "snapshots")
    assert "is not the snapshot store" in refusal(left_behind)
    assert count(cluster.replica().start()) == 7


def test_damage_and_a_used_database_stop_a_migration(cluster, tmp_path):
    folder = tmp_path / "embedded"
    with Server(folder) as old:
        old.call("POST", "/v1/engines/e/tables/t/import?format=csv", content="1,7,7\n")
    (part,) = folder.glob("snapshots/load-*/*")
    whole = part.read_bytes()
    part.write_bytes(whole[:-1] + b"?")
    status, output = command(cluster, "migrate", "--data-dir", folder)
    assert status == 1 and f"{part} is damaged" in output
    part.write_bytes(whole)

    cluster.snapshots = str(tmp_path / "another")
    cluster.start(1)
    status, output = command(cluster, "migrate", "--data-dir", folder)
    assert status == 1 and "is in use" in output
    with Server(folder) as old:
        assert count(old) == 7


def test_a_backup_loads_into_postgres(cluster, tmp_path):
    with Server(tmp_path / "embedded") as old:
        create_counter(old)
        step(old)
        old.call("POST", "/v1/snapshots")
    (backup,) = tmp_path.glob("embedded/snapshots/snapshot-*")
    assert command(cluster, "load-backup", backup, "--data-dir", tmp_path / "new")[0] == 0
    (server,) = cluster.start(1)
    assert count(server, step(server)) == 2
