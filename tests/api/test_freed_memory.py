"""A request that fails gives its memory back at once, since no limit counts it any more."""

import sys

import numpy as np
import pytest

from tests.api.files import npy
from tests.api.support import raw_request
from tests.durability.helpers import create, finished, restore, upsert
from tests.support.server import Server, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")

BODY_BYTES, TIMES = 40 << 20, 4
# A collection would hide the fault.
UNCOLLECTED = [sys.executable, "-c", "import gc, app.cli; gc.disable(); app.cli.main()"]


@pytest.fixture(scope="module")
def uncollected(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("freed") / "data", command=UNCOLLECTED) as server:
        create(server, "e", t={"dim": 1}, d={"dim": 1, "placement": "device"})
        yield server


def wait_for_memory(server, before):
    wait_until(lambda: server.memory() - before < 2 * BODY_BYTES, "the memory back", 20)


@pytest.mark.parametrize(
    ("step", "body", "code"),
    [
        ("lookup", b'{"features": x', "undecodable"),
        ("lookup", b'{"features": {"d": {"keys": [1], "on_missing": "error"}}}', "key_missing"),
        ("update", b'{"delete": {"absent": {"keys": [1]}}}', "table_not_found"),
        pytest.param(
            "update",
            b'{"delete": {"t": {"keys": [' + b"1," * 100_000 + b"0.5]}}}",
            "invalid_key",
            id="bound ahead",
        ),
        ("search", b'{"table": "absent", "vectors": [[1]]}', "table_not_found"),
    ],
)
def test_a_refused_body_is_freed(uncollected, step, body, code):
    before = uncollected.memory()
    for _ in range(TIMES):
        reply = uncollected.http.post(f"/v1/engines/e/{step}", content=body.ljust(BODY_BYTES))
        assert reply.json()["error"]["code"] == code
    wait_for_memory(uncollected, before)


@pytest.mark.parametrize("step", ["lookup", "search"])
def test_the_body_of_a_caller_who_left_is_freed(uncollected, step):
    before = uncollected.memory()
    for _ in range(TIMES):
        with raw_request(uncollected, f"/v1/engines/e/{step}", b" " * BODY_BYTES, BODY_BYTES + 1):
            pass
    wait_for_memory(uncollected, before)


def import_rows(server, engine, query="", **options):
    path = f"/v1/engines/{engine}/tables/t/import?format=npy{query}"
    return server.call("POST", path, content=npy(np.ones((BODY_BYTES // 512, 128))), **options)


def levels_off(server, work):
    """Long work moves between threads, whose heaps each keep some memory at first."""

    def growth():
        before = server.memory()
        for _ in range(TIMES):
            work()
        return server.memory() - before

    return any(growth() < BODY_BYTES / 2 for _ in range(6))


def test_the_rows_of_a_failed_background_import_are_freed(uncollected):
    create(uncollected, "full", t={"dim": 128, "max_rows": 9})
    upsert(uncollected, "full", [-1], [[0] * 128])

    def fail():
        later = {"prefer": "respond-async"}
        operation = import_rows(uncollected, "full", "&mode=upsert", headers=later, status=202)
        assert finished(uncollected, operation)["error"]["code"] == "table_full"

    assert levels_off(uncollected, fail)


@pytest.fixture
def alone(tmp_path):
    """With no files from other tests, which the server may delete at any time."""
    with Server(tmp_path / "data", command=UNCOLLECTED) as server:
        yield server


def test_what_a_restore_read_of_a_damaged_snapshot_is_freed(alone):
    create(alone, "saved", t={"dim": 128})
    import_rows(alone, "saved")
    version = alone.call("POST", "/v1/snapshots")["version"]
    for folder in alone.data_dir.glob("snapshots/*/"):
        for last_large in sorted(p for p in folder.iterdir() if p.stat().st_size > 2**20)[-1:]:
            last_large.write_bytes(last_large.read_bytes()[:-8] + b"damaged!")

    def fail():
        reply = restore(alone, "back", "saved", version, status=409)
        assert reply["error"]["code"] == "data_damaged"

    assert levels_off(alone, fail)
