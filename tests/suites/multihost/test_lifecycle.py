"""How a group starts, stops and fails."""

import itertools
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from tests.suites.multihost.tables import ADAGRAD, create, lookup, random_rows, update
from tests.support.hosts import Hosts, free_port_pair
from tests.support.server import FRESH, Server, wait_until


def state(process):
    return process.http.get("/readyz").json()["state"]


def test_when_all_get_sigterm_the_workers_last_until_process_0_has_drained(tmp_path):
    rows = random_rows(10)
    # Only process 0 drains, so nothing else keeps the workers up.
    with Hosts(tmp_path, count=3, own={0: ("--drain-seconds", 6)}, command=FRESH) as hosts:
        create(hosts.leader, "e")
        update(hosts.leader, "e", "upsert", range(10), rows)
        for process in reversed(hosts.processes):
            process.process.send_signal(signal.SIGTERM)
        wait_until(lambda: {state(each) for each in hosts.processes} == {"draining"}, "the drain")
        assert np.array_equal(lookup(hosts.leader, "e", range(10)), rows)
        assert hosts.wait_exits() == [0, 0, 0], hosts.log


def test_sigterm_to_a_worker_alone_stops_the_group_cleanly(tmp_path):
    with Hosts(tmp_path) as hosts:
        hosts.workers[0].process.send_signal(signal.SIGTERM)
        assert hosts.wait_exits() == [0, 0], hosts.log


def test_nothing_acknowledged_is_lost_whichever_process_is_killed(tmp_path):
    rows, acknowledged, keys = random_rows(100_000), [], itertools.count()

    def write_until_cut_off(enough):
        for count in itertools.count():
            key = next(keys)
            try:
                update(hosts.leader, "e", "upsert", [key], rows[[key]])
                acknowledged.append(key)
                lookup(hosts.leader, "e", [key])
            except httpx.TransportError:
                return
            finally:
                if count == 20:
                    enough.set()

    with Hosts(tmp_path) as hosts, ThreadPoolExecutor(1) as pool:
        create(hosts.leader, "e")
        for victim in reversed(hosts.processes):
            enough = threading.Event()
            writer = pool.submit(write_until_cut_off, enough)
            assert enough.wait(120), writer.result(0)
            victim.process.kill()
            writer.result()
            assert all(hosts.wait_exits()), hosts.log
            hosts.start()
            assert np.array_equal(lookup(hosts.leader, "e", acknowledged), rows[acknowledged])
    assert len(acknowledged) > 40


def test_a_group_outlives_idleness_but_not_a_worker_frozen_in_a_lookup(tmp_path):
    with Hosts(tmp_path, "--process-timeout-seconds", 4) as hosts:
        leader, frozen = hosts.processes
        create(leader, "e")
        update(leader, "e", "upsert", [1], random_rows(1))
        with pytest.raises(AssertionError, match="did not exit"):
            leader.process.wait(5)
        assert np.array_equal(lookup(leader, "e", [1]), random_rows(1))

        frozen.process.send_signal(signal.SIGSTOP)
        with pytest.raises(httpx.TransportError):
            while True:
                lookup(leader, "e", [1])
        assert leader.wait_exit() == 1
        assert "process 1 has been silent for 4 s" in leader.log
        frozen.process.send_signal(signal.SIGCONT)
        assert frozen.wait_exit() != 0


def test_a_frozen_process_0_ends_the_workers(tmp_path):
    with Hosts(tmp_path, "--process-timeout-seconds", 4) as hosts:
        leader, worker = hosts.processes
        leader.process.send_signal(signal.SIGSTOP)
        assert worker.wait_exit() == 1
        assert "process 0 has been silent" in worker.log
        leader.process.send_signal(signal.SIGCONT)
        assert leader.wait_exit() != 0


def test_data_moves_from_one_process_to_two_and_back(tmp_path):
    keys, hosts = range(300), Hosts(tmp_path)
    alone = Server(hosts.leader.data_dir, devices=2)

    def train(server, seed):
        """Leaves one step in a snapshot, and one in the journal."""
        update(server, "e", "gradients", keys, random_rows(300, seed))
        server.call("POST", "/v1/snapshots")
        update(server, "e", "gradients", keys[::2], random_rows(150, seed))
        return exported(server)

    def exported(server):
        reply = server.http.get("/v1/engines/e/tables/t/export?format=safetensors")
        return reply.raise_for_status().content, lookup(server, "e", keys).tobytes()

    with alone:
        create(alone, "e", optimizer=ADAGRAD)
        first = train(alone, 1)
    with hosts:
        assert exported(hosts.leader) == first
        second = train(hosts.leader, 2)
    with alone:
        assert exported(alone) == second != first


def test_a_process_that_cannot_start_ends_the_others(tmp_path):
    hosts = Hosts(tmp_path, own={0: ("--import-root", tmp_path / "absent")})
    try:
        assert all(hosts.spawn().wait_exits())
    finally:
        hosts.kill()
    assert "The group ends" in hosts.leader.log and "absent" in hosts.leader.log


def test_process_0_waits_on_past_a_misconfigured_worker_and_one_that_is_restarted(tmp_path):
    hosts = Hosts(tmp_path, count=3)
    leader, restarted, last = hosts.processes
    try:
        leader.spawn()
        wrong = Server(tmp_path / "wrong", *restarted.flags, "--process-count", 4).spawn()
        assert wrong.wait_exit() == 1
        assert "the group has 3 processes, not 4" in wrong.log

        restarted.spawn()
        wait_until(lambda: leader.log.count("process 1 has joined") == 1, "the worker")
        restarted.stop()
        restarted.spawn()
        wait_until(lambda: leader.log.count("process 1 has joined") == 2, "its restart")
        last.spawn()
        hosts.wait_ready().stop()
    finally:
        hosts.kill()


def test_sigterm_ends_the_wait_for_workers(tmp_path):
    leader = Hosts(tmp_path).leader.spawn()
    wait_until(lambda: "waiting for 1 more" in leader.log, "the wait")
    leader.stop()


@pytest.mark.parametrize("process_id", [0, 1])
def test_a_taken_http_port_is_named_by_every_process(tmp_path, process_id):
    hosts = Hosts(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        hosts.processes[process_id].port = port = taken.getsockname()[1]
        try:
            assert hosts.spawn().wait_exits() == [1, 1]
        finally:
            hosts.kill()
    for process in hosts.processes:
        assert f"cannot listen at 127.0.0.1 on port {port}" in process.log
    assert "Traceback" not in hosts.log


def test_a_taken_port_is_named(tmp_path):
    hosts = Hosts(tmp_path)
    with socket.create_server(("127.0.0.1", hosts.port)):
        assert hosts.leader.spawn().wait_exit() == 1
    assert f"cannot listen at 127.0.0.1 on ports {hosts.port}" in hosts.leader.log


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--process-count 2", "need each other"),
        ("--coordinator 127.0.0.1:{port}", "need each other"),
        ("--process-id 1", "must be below --process-count"),
        ("--process-count 2 --coordinator 127.0.0.1", "must be host:port"),
        ("--process-count 2 --coordinator http://127.0.0.1:{port}", "must be host:port"),
        ("--process-count 2 --coordinator 127.0.0.1:65535", "must be host:port"),
        ("--process-count 2 --coordinator 127.0.0.1:{port} --port {port}", "Move it or --port"),
    ],
)
def test_flags_that_cannot_work(tmp_path, flags, complaint):
    server = Server(tmp_path / "data", *flags.format(port=free_port_pair()).split()).spawn()
    assert server.wait_exit() == 1
    assert complaint in server.log and "Traceback" not in server.log
