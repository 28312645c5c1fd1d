"""Restores, operations, backups, and data that moves between placements and device counts."""

import os
import shutil

from click.testing import CliRunner

from app.cli import main
from tests.durability.embedded import embedded
from tests.durability.helpers import (
    ADAM,
    ASYNC,
    SGD,
    create,
    everything,
    finished,
    import_csv,
    look_up,
    restart,
    restore,
    snapshot_versions,
    step,
    tables_of,
    update,
    upsert,
)
from tests.support.server import Server, wait_until


def test_every_retained_version_restores_to_its_bits(own):
    table = "/v1/engines/e/tables/t"
    changes = [
        lambda: create(own, "e", t={"dim": 2, "key": "string", "optimizer": ADAM}),
        lambda: step(own, "e", ["a", ""], [[1, 2], [3, 4]]),
        lambda: create(own, "other", t={"dim": 1}),
        lambda: own.call("PUT", "/v1/aliases/live", {"engine": "e"}),
        lambda: import_csv(own, "live", "u", "1,2,3\n"),
        lambda: own.call("POST", "/v1/snapshots"),
        lambda: import_csv(own, "e", "t", "b,5,6\n", "upsert"),
        lambda: own.call("PATCH", table, {"optimizer": {"type": "ftrl", "learning_rate": 1}}),
        lambda: step(own, "e", ["a"], [[1, 1]]),
        lambda: update(own, "e", {"delete": {"t": {"keys": ["a"]}}}),
        lambda: own.call("DELETE", table),
        lambda: own.call("DELETE", "/v1/engines/e/tables/u"),
    ]
    history = {}
    for change in changes:
        change()
        history[own.call("GET", "/v1/engines")["version"]] = tables_of(own, "e")
    assert list(history) == list(range(1, len(changes)))
    own.call("DELETE", "/v1/aliases/live")
    deleted_at = own.call("DELETE", "/v1/engines/e")["version"]

    for version, tables in history.items():
        assert restore(own, f"at{version}", "e", version, status=201)["name"] == f"at{version}"
        assert tables_of(own, f"at{version}") == tables
    for version, code in [(0, "engine_not_found"), (deleted_at, "engine_not_found")]:
        assert restore(own, "new", "e", version, status=404)["error"]["code"] == code
    assert restore(own, "new", "e", 999, status=404)["error"]["code"] == "version_not_retained"
    restore(own, "other", "e", 2, status=409)

    # The old name, now an alias of a restored engine, still reaches the old engine's history.
    own.call("PUT", "/v1/aliases/e", {"engine": "at2"})
    restore(own, "again", "e", 5)
    assert tables_of(own, "again") == history[5]

    step(own, "at2", ["a"], [[1, 1]])
    before = everything(own)
    assert everything(restart(own)) == before


def test_the_retained_span_is_since_the_older_snapshot_and_the_versions_of_others(tmp_path, node):
    (data := tmp_path / "data").mkdir()
    with embedded(data, node) as store:
        store.create("e", t={"dim": 1})
        for version in range(2, 10):
            store.update("e", {"upsert": {"t": {"keys": [0], "values": [[version]]}}})
            if version in (2, 3, 4, 5, 8):
                store.snapshot(pinned=version == 2)
    with Server(data, "--snapshot-interval", 1e12, brisk=True) as server:
        wait_until(lambda: len(list(data.glob("snapshots/snapshot-*"))) == 4, "collection")
        assert snapshot_versions(server, pinned=False) == [3, 5, 8]
        assert snapshot_versions(server, pinned=True) == [2]
        for version in (2, 3, 5, 6, 7, 8, 9):
            restore(server, f"at{version}", "e", version)
            assert look_up(server, f"at{version}", [0]) == [[version]]
        for version in (1, 4):
            assert (
                "from 5 to" in restore(server, "new", "e", version, status=404)["error"]["message"]
            )

        server.call("DELETE", "/v1/snapshots/5", status=409)
        server.call("DELETE", "/v1/snapshots/2")
        server.call("DELETE", "/v1/snapshots/2", status=404)
        wait_until(lambda: len(list(data.glob("snapshots/snapshot-*"))) == 3, "collection")
        restore(server, "new", "e", 2, status=404)
        assert look_up(restart(server), "at2", [0]) == [[2]]


def test_operations_report_success_failure_and_a_kill(own):
    create(own, "e", t={"dim": 1, "optimizer": SGD})
    upsert(own, "e", [1, 2], [[3], [4]])
    accepted = {"headers": ASYNC, "status": 202}
    taken = own.call("POST", "/v1/snapshots", **accepted)
    succeeded = {"state": "succeeded", "rows": 2, "result": {"version": 2}, "error": None}
    assert finished(own, taken) == succeeded
    assert finished(own, restore(own, "a", "e", 2, **accepted))["result"]["name"] == "a"
    failed = finished(own, restore(own, "b", "absent", 2, **accepted))
    assert (failed["state"], failed["error"]["code"]) == ("failed", "engine_not_found")
    own.call("GET", "/v1/operations/absent", status=404)

    (part,) = own.data_dir.glob("snapshots/snapshot-*/*.safetensors")
    aside = part.rename(own.data_dir / "aside")
    damaged = restore(own, "b", "e", 2)  # The journal still reaches back to the start.
    assert damaged["tables"]["t"]["rows"] == 2
    os.mkfifo(part)  # The next restore waits here until it is killed.
    stuck = restore(own, "c", "e", 2, **accepted)
    assert own.call("GET", f"/v1/operations/{stuck['id']}")["state"] == "running"
    own.kill()
    aside.replace(part)
    restart(own)
    assert finished(own, stuck)["error"]["code"] == "interrupted"
    assert finished(own, taken) == succeeded
    own.call("GET", "/v1/engines/c", status=404)
    assert finished(own, restore(own, "c", "e", 2, **accepted))["state"] == "succeeded"


def test_data_opens_on_another_placement_and_device_count(tmp_path):
    before, keys = None, list(range(7))
    for devices, placement in [(2, "device"), (1, "host"), (4, "device")]:
        with Server(tmp_path / "data", devices=devices) as server:
            create(server, "e", t={"dim": 2, "optimizer": ADAM})
            assert server.call("GET", "/v1/engines/e")["tables"]["t"]["placement"] == placement
            assert before in (None, everything(server))
            step(server, "e", keys, [[devices, key] for key in keys])
            server.call("POST", "/v1/snapshots")
            step(server, "e", [1, len(keys)], [[1, 2], [3, 4]])
            keys.append(len(keys))
            before = everything(server)
            server.kill()


def test_load_backup_starts_a_new_folder_from_one_snapshot(own, tmp_path):
    create(own, "e", t={"dim": 2, "optimizer": ADAM})
    own.call("PUT", "/v1/aliases/live", {"engine": "e"})
    step(own, "e", [1, 2], [[1, 2], [3, 4]])
    own.call("POST", "/v1/snapshots")
    backup = shutil.copytree(next(own.data_dir.glob("snapshots/snapshot-*")), tmp_path / "backup")

    def load(into):
        return CliRunner().invoke(main, ["load-backup", str(backup), "--data-dir", str(into)])

    assert "Another server" in load(own.data_dir).output
    part = backup / "000001.safetensors"
    good = part.read_bytes()
    part.write_bytes(good[:-1])
    failed = load(new := tmp_path / "new")
    assert failed.exit_code == 1
    assert f"{part} is damaged" in failed.output
    part.write_bytes(good)
    assert "Loaded version 3" in load(new).output
    assert "is in use" in load(new).output
    shutil.rmtree(backup)

    with Server(new) as loaded:
        assert everything(loaded) == everything(own)
        for server in (own, loaded):
            step(server, "e", [2, 3], [[1, 1], [1, 1]])
        assert everything(restart(loaded), times=False) == everything(own, times=False)
        restore(loaded, "old", "e", 3)
        restore(loaded, "older", "e", 2, status=404)
