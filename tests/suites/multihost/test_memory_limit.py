"""What a group accepted under a memory limit, it loads again under that limit."""

import numpy as np

from tests.suites.multihost.tables import create, lookup, random_rows, update
from tests.support.hosts import Hosts


def test_a_replay_grows_a_table_with_no_room_for_two_copies(tmp_path):
    # Each chip's share of the table is 256 KiB, or 1 MiB once it has grown.
    rows, limit = random_rows(17_000), ("--memory-limit", "1400KiB")
    with Hosts(tmp_path, *limit) as hosts:
        server = hosts.leader
        create(server, "e")
        update(server, "e", "upsert", range(17_000), rows)
        gone = list(range(16_000, 17_000))
        server.call("POST", "/v1/engines/e/update", {"delete": {"t": {"keys": gone}}})
        create(server, "filler")
        server.call("POST", "/v1/snapshots")
        update(server, "e", "upsert", gone, rows[gone])
        hosts.kill()
    with Hosts(tmp_path, *limit) as hosts:
        np.testing.assert_array_equal(lookup(hosts.leader, "e", range(17_000)), rows)
