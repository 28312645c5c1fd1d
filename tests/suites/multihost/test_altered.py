"""What a healthy CPU never does by itself: fail a command, hang in one, or select on the chips."""

from contextlib import suppress

import httpx
import numpy as np
import pytest

from tests.suites.multihost import altered
from tests.suites.multihost.tables import create, lookup, random_rows, update
from tests.support.hosts import Hosts


@pytest.mark.parametrize(
    ("how", "cause"), [("failing", "in a scatter"), ("hanging", "has work and has finished none")]
)
def test_a_write_that_goes_wrong_on_a_worker_ends_the_group(tmp_path, how, cause):
    hosts = Hosts(tmp_path, own={1: ("--chip-deadline-seconds", 5)})
    [worker] = hosts.workers
    worker.command = altered.command(how)
    with hosts:
        create(hosts.leader, "e")
        with suppress(httpx.TransportError):
            update(hosts.leader, "e", "upsert", [1, 2], random_rows(2))
        # Never an answer without the worker's row.
        with pytest.raises(httpx.TransportError):
            lookup(hosts.leader, "e", [1, 2])
        assert all(hosts.wait_exits())
    assert cause in worker.log


def test_a_search_that_selects_on_the_chips(tmp_path):
    hosts, rows, queries = Hosts(tmp_path, devices=2), random_rows(1000), random_rows(3, seed=1)
    # Process 0 alone chooses the programs.
    hosts.leader.command = altered.command("tpu-kernels")
    scores = queries @ rows.T
    deleted = scores.argmax(axis=1)
    scores[:, deleted] = -np.inf
    with hosts:
        server = hosts.leader
        create(server, "e")
        update(server, "e", "upsert", range(1000), rows)
        assert np.array_equal(lookup(server, "e", range(1000)), rows)
        server.call("POST", "/v1/engines/e/update", {"delete": {"t": {"keys": deleted.tolist()}}})
        body = {"table": "t", "vectors": queries.tolist(), "k": 10}
        found = server.call("POST", "/v1/engines/e/search", body)
    assert found["keys"] == np.argsort(-scores)[:, :10].tolist()
