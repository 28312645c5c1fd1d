"""Labelled imports of many tables, sent to any replica."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.support.hours import hour_held, send_hour


def test_of_two_replicas_given_one_delta_one_applies_it_and_all_hold_it(bucket_cluster):
    replicas = bucket_cluster.start(2)
    with ThreadPoolExecutor() as threads:
        for hour in range(1, 6):
            replies = threads.map(partial(send_hour, hour=hour), replicas)
            won, lost = sorted(replies, key=lambda reply: reply.status_code)
            assert (won.status_code, lost.json()["error"]["code"]) == (200, "label_mismatch")
            for replica in replicas:
                assert hour_held(replica, min_version=won.json()["version"]) == hour
            if hour == 3:
                replicas[0].call("POST", "/v1/snapshots")
    assert hour_held(bucket_cluster.replica().start()) == 5
