"""What a server accepted under a memory limit, it loads again under that limit."""

import itertools
import random

import numpy as np
import pytest

from tests.api.support import Api, random_rows
from tests.support.server import Server

ENGINE = "/v1/engines/e"


def tables_and_bytes(server):
    tables = server.call("GET", ENGINE)["tables"]
    used = sum(resource["bytes"] for resource in server.call("GET", "/v1/node")["resources"])
    return {name: table["rows"] for name, table in tables.items()}, used


@pytest.mark.parametrize("placement", ["host", "device"])
@pytest.mark.parametrize("key", ["int64", "string"])
def test_a_full_server_restarts_in_no_more_memory(tmp_path, key, placement):
    rng, numbers, held = random.Random(0), itertools.count(), {"a": [], "b": []}

    def write():
        name = rng.choice("ab")
        keys = list(itertools.islice(numbers, rng.choice([1, 2000, 6000])))
        if key == "string":
            keys = [str(number).zfill(rng.choice([10, 200])) for number in keys]
        gone = held[name][: rng.choice([0, 500])]
        upsert = {"keys": keys, "values": [[1]] * len(keys)}
        body = {"delete": {name: {"keys": gone}}, "upsert": {name: upsert}}
        if "error" in server.call("POST", f"{ENGINE}/update", body, (200, 507)):
            return False
        held[name] = held[name][len(gone) :] + keys
        return True

    with Server(tmp_path / "data", "--memory-limit", "5MiB") as server:
        spec = {"dim": 1, "key": key, "placement": placement}
        server.call("PUT", ENGINE, {"tables": {"a": spec, "b": spec}})
        for _ in range(3):
            for _ in range(4):
                write()
            server.call("POST", "/v1/snapshots")
        for until_full in (True, False):
            while write() and until_full:
                pass
            rows, used = tables_and_bytes(server)
            assert rows == {name: len(keys) for name, keys in held.items()}

            server.stop()
            server.start()
            rows_again, used_again = tables_and_bytes(server)
            assert rows_again == rows
            assert 0 < used_again <= used
            server.call("POST", "/v1/snapshots")


@pytest.mark.parametrize("placement", ["host", "device"])
def test_a_refused_write_to_two_tables_keeps_no_memory(tmp_path, placement):
    def upsert(status, **counts):
        parts = {n: {"keys": list(range(c)), "values": [[1] * 64] * c} for n, c in counts.items()}
        server.call("POST", f"{ENGINE}/update", {"upsert": parts}, status)

    with Server(tmp_path / "data", "--memory-limit", "6MiB") as server:
        spec = {"dim": 64, "placement": placement}
        server.call("PUT", ENGINE, {"tables": {"a": spec, "b": spec}})
        before = tables_and_bytes(server)
        upsert(507, a=15_000, b=15_000)
        assert tables_and_bytes(server) == before
        upsert(200, b=15_000)


@pytest.mark.parametrize("placement", ["host", "device"])
def test_a_table_that_shrank_and_grew_again_loads_under_the_same_limit(tmp_path, placement):
    rows = random_rows(np.random.default_rng(0), 16_000, 64)
    with Server(tmp_path / "data", "--memory-limit", "6MiB") as server:
        engine = Api(server, "packed", placement).create(t={"dim": 64})
        engine.upsert(range(16_000), rows)
        engine.delete(range(4000, 16_000))
        filler = {"dim": 64, "key": "index", "rows": 4096, "placement": placement}
        server.call("PUT", f"{engine.path}/tables/filler", filler)
        server.call("POST", "/v1/snapshots")
        engine.upsert(range(4000, 16_000), rows[4000:])

        server.kill()
        server.start()
        np.testing.assert_array_equal(engine.feature(range(16_000))["values"], rows)
