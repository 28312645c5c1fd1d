"""Sockets that say too little, and more of them than the server has room for."""

import http.client
import resource
import select
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.operations.sockets import (
    PROBE,
    SocketServer,
    bytes_until_closed,
    post,
    with_file_limit,
)
from tests.operations.support import metric, reply_on
from tests.support.server import Server, wait_until

TOO_LARGE = b"POST /v1/engines/e/lookup HTTP/1.1\r\nContent-Length: 2000\r\n\r\n"
NO_DEADLINE = "--body-timeout-seconds", 3600
UPSERT = {"upsert": {"t": {"keys": [9], "values": [[1, 2]]}}}
MOST = 16


@pytest.fixture(scope="module")
def capped_server(tmp_path_factory, certificate):
    flags = "--max-connections", MOST, *NO_DEADLINE
    with SocketServer(tmp_path_factory.mktemp("capped"), certificate, *flags) as server:
        # A connection that it kept could be closed just as it is used again.
        server.http.headers["connection"] = "close"
        server.call("GET", "/livez")
        yield server


@pytest.fixture
def capped(capped_server):
    yield capped_server
    capped_server.hang_up()
    wait_until(lambda: metric(capped_server, "embed_connections") == 1, "the sockets to close")


def upload(server):
    """Gives a connection whose request is in flight and its last byte, or None after a 429."""
    head, gap, body = post(UPSERT, "e/update", "Expect: 100-continue\r\n").partition(b"\r\n\r\n")
    connection = server.caller(head + gap)
    if (answer := connection.recv(1000)).startswith(b"HTTP/1.1 100"):
        connection.sendall(body[:-1])
        return connection, body[-1:]
    assert answer.startswith(b"HTTP/1.1 429")
    assert b"retry-after: 1" in answer
    return None


def test_every_way_of_not_finishing_a_request_meets_the_deadline(tmp_path, certificate):
    flags = "--body-timeout-seconds", 2, "--max-body-bytes", 1000
    with SocketServer(tmp_path, certificate, *flags) as server:
        idle = [server.caller(sent) for sent in (PROBE, post())]
        assert [reply_on(connection).status for connection in idle] == [200, 200]
        waiting = {"silent": server.silent(), "no head": server.caller()}
        waiting["half a head"] = server.caller(PROBE[:9])
        for name, first, status, then in [
            ("half a second head", post(), 200, PROBE[:9]),
            ("half a pipelined head", PROBE + PROBE[:9], 200, b""),
            ("a refused body that never comes", TOO_LARGE, 413, b""),
            ("a refused body that ends", TOO_LARGE, 413, b" " * 2000),
        ]:
            waiting[name] = connection = server.caller(first)
            assert reply_on(connection).status == status
            connection.sendall(then)

        for connection in waiting.values():
            connection.settimeout(20)
        still_open = set(waiting)
        for name, connection in waiting.items():
            with suppress(TimeoutError):
                assert bytes_until_closed(connection) == 0
                still_open.remove(name)
        assert not still_open
        for connection in idle:
            connection.sendall(post())
            assert reply_on(connection).status == 200


def test_400_silent_sockets_do_not_starve_a_server_with_256_files(tmp_path, certificate):
    limited = with_file_limit("-n 256")
    with SocketServer(tmp_path, certificate, *NO_DEADLINE, command=limited) as server:
        server.http.headers["connection"] = "close"
        server.call("GET", "/livez")
        for _ in range(400):
            server.silent()
        for probe in ("/livez", "/readyz"):
            server.call("GET", probe)
        server.call("POST", "/v1/engines/e/update", UPSERT)
        server.call("POST", "/v1/snapshots")
        server.call("POST", "/v1/engines/e/tables/u/import?format=csv", content="1,0.5\n")
        assert metric(server, "process_open_fds") < 256 * 3 / 4
        assert metric(server, "embed_evicted_connections_total") > 400 - 256


def test_the_soft_file_limit_is_raised(tmp_path):
    with Server(tmp_path / "data", command=with_file_limit("-S -n 256")) as server:
        soft, hard = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
        assert soft == hard


def test_a_file_limit_too_low_to_serve_fails_the_start(tmp_path):
    refused = Server(tmp_path / "data", command=with_file_limit("-n 64")).spawn()
    assert refused.wait_exit() == 1
    assert "ulimit -n" in refused.log


def test_the_idlest_goes_first_and_work_in_flight_stays(capped):
    working, last_byte = upload(capped)
    callers = [capped.caller() for _ in range(MOST - 1)]
    for connection in reversed(callers):
        connection.sendall(post())
        assert reply_on(connection).status == 200
    capped.call("GET", "/livez")
    closed = select.select(callers, [], [], 0)[0]
    assert closed in (callers[-1:], callers[-2:])
    working.sendall(last_byte)
    assert reply_on(working).status == 200


def test_work_leaves_room_for_probes(capped):
    uploads = [*filter(None, [upload(capped) for _ in range(2 * MOST)])]
    assert MOST / 2 < len(uploads) < MOST
    for _ in range(MOST):
        capped.silent()
    for probe in ("/livez", "/readyz", "/v2/health/ready", "/metrics"):
        assert capped.http.get(probe).status_code == 200
    for connection, last_byte in uploads:
        connection.sendall(last_byte)
        assert reply_on(connection).status == 200
    capped.call("POST", "/v1/engines/e/update", UPSERT)


def test_callers_that_never_pause_take_turns_with_probes(capped):
    served, done = set(), threading.Event()

    def call(number):
        while not done.is_set():
            # A thread that is held up for long enough looks idle.
            with suppress(OSError, http.client.HTTPException), capped.caller() as connection:
                while not done.is_set():
                    connection.sendall(post())
                    if (reply := reply_on(connection)).status == 200:
                        served.add(number)
                    if reply.will_close:
                        break

    with ThreadPoolExecutor(2 * MOST) as threads:
        calls = threads.map(call, range(2 * MOST))
        try:
            wait_until(lambda: len(served) == 2 * MOST, "every caller's turn")
            wait_until(lambda: _answers_a_probe(capped), "a probe")
        finally:
            done.set()
        list(calls)


def _answers_a_probe(server):
    with suppress(OSError, http.client.HTTPException):
        return reply_on(server.caller(PROBE)).status == 200


def test_endless_trailers_are_cut_off(capped):
    head = b"POST /v1/engines/e/lookup HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    connection = capped.caller(head + b"1\r\n{\r\n0\r\n")
    with suppress(OSError):
        connection.sendall(b"Trailing: header\r\n" * 10_000)
    assert bytes_until_closed(connection) == 0


@pytest.mark.parametrize("sent", [b"", b"\x16\x03\x01", b"nonsense\r\n\r\n", PROBE * 3])
def test_callers_that_vanish_give_their_places_back(capped, sent):
    for _ in range(10 * MOST):
        with capped.silent() as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.sendall(sent)
    wait_until(lambda: metric(capped, "embed_connections") == 1, "the places")
