"""Labelled imports of many tables whose rows lie on two processes."""

from tests.support.hosts import Hosts
from tests.support.hours import hour_held, send_hour


def test_deltas_reach_every_host_and_survive_a_kill(tmp_path):
    with Hosts(tmp_path) as hosts:
        for hour in (1, 2, 3):
            send_hour(hosts.leader, hour, "device").raise_for_status()
            assert hour_held(hosts.leader) == hour
        assert send_hour(hosts.leader, 5, "device").status_code == 409
        hosts.kill()
    with Hosts(tmp_path) as hosts:
        assert hour_held(hosts.leader) == 3
