"""A replica decodes a large update before it has caught up with the journal."""

from tests.suites.replicas.cluster import COUNTER

COUNT = 100_000


def test_a_replica_that_is_behind_judges_it_by_the_latest_tables(cluster):
    a, b = cluster.start(2)
    for dim in (1, 2, 3):
        step = {"gradients": {"t": {"keys": [1] * COUNT, "values": [[-1] * dim] * COUNT}}}
        request = b.http.build_request("POST", "/v1/engines/e/update", json=step)
        a.http.delete("/v1/engines/e")
        a.call("PUT", "/v1/engines/e", {"tables": {"t": COUNTER | {"dim": dim}}})
        version = b.http.send(request).raise_for_status().json()["version"]
        lookup = {"features": {"t": {"keys": [1]}}, "min_version": version}
        found = b.call("POST", "/v1/engines/e/lookup", lookup)
        assert found["features"]["t"]["values"] == [[COUNT] * dim]
