"""Callers that ask, and then read slowly or not at all."""

import json
import signal
import socket
import time
from contextlib import suppress

import pytest

from tests.operations.sockets import PROBE, SocketServer, bytes_until_closed, post, replies_on
from tests.operations.support import LOOKUP, ROWS, metric, reply_on
from tests.support.server import wait_until

KIB, MIB = 1 << 10, 1 << 20
PACKED = "Accept: application/msgpack\r\n"
EXPORT = b"GET /v1/engines/e/tables/wide/export?format=npy HTTP/1.1\r\nHost: localhost\r\n\r\n"
# The chart allows this long after the drain.
GRACE_SECONDS = 50


class WideServer(SocketServer):
    def start(self):
        spec = {"dim": 4096, "key": "index", "rows": 1024, "placement": "host"}
        super().start().call("PUT", "/v1/engines/e/tables/wide", spec)
        return self


def asking_for(nbytes):
    return post({"features": {"wide": {"keys": [0] * (nbytes // (16 * KIB))}}}, headers=PACKED)


def queued_bytes(server):
    return metric(server, "embed_queued_bytes")


def answered(server):
    return metric(server, "embed_requests_total", route="/v1/engines/{engine}/lookup")


@pytest.fixture(scope="module")
def narrow_server(tmp_path_factory, certificate):
    flags = "--max-queued-bytes", "8MiB", "--body-timeout-seconds", 3600
    with WideServer(tmp_path_factory.mktemp("narrow"), certificate, *flags) as server:
        yield server


@pytest.fixture
def narrow(narrow_server):
    yield narrow_server
    narrow_server.hang_up()
    for name in ("embed_queued_bytes", "embed_queued_requests"):
        wait_until(lambda name=name: not metric(narrow_server, name), "the queue to empty")


@pytest.fixture(scope="module")
def impatient(tmp_path_factory, certificate):
    folder = tmp_path_factory.mktemp("impatient")
    with WideServer(folder, certificate, "--body-timeout-seconds", 2) as server:
        yield server


def stall(server, request):
    """Asks again, one request at a time, until the kernel takes no more of the replies."""
    connection, before = server.caller(), queued_bytes(server)
    for asked in range(1, 1000):
        count = answered(server)
        connection.sendall(request)
        wait_until(lambda count=count: answered(server) > count, "a reply to be made", 20)
        if queued_bytes(server) > before:
            return connection, asked
    raise AssertionError("unread replies are never counted")


def test_40_unread_replies_of_64_mib(tmp_path, certificate):
    with WideServer(tmp_path, certificate, "--body-timeout-seconds", 3600) as server:
        before = server.memory()
        readers = [server.caller(asking_for(64 * MIB)) for _ in range(40)]
        statuses = [reader.recv(12)[-3:] for reader in readers]
        assert set(statuses) == {b"200", b"429"}
        assert statuses.count(b"200") <= 8
        # The queue's 512 MiB, and the working copies of the four lookups that run at once.
        assert server.memory("VmHWM") - before < 1024 * MIB
        server.call("GET", "/readyz")
        found = server.call("POST", "/v1/engines/e/lookup", LOOKUP)
        assert found["features"]["t"]["values"] == [ROWS[1]]
        server.call("POST", "/v1/engines/e/update", {"delete": {"t": {"keys": [1]}}}, (200, 429))
        server.process.send_signal(signal.SIGTERM)
        server.process.wait(GRACE_SECONDS)
        assert server.wait_exit() == 0


@pytest.mark.parametrize("padding", [0, 5000], ids=["shortcut", "asgi"])
@pytest.mark.parametrize("nbytes", [48 * KIB, 1536 * KIB, 3 * MIB])
def test_a_reply_of_any_size_counts_until_it_is_read(narrow, nbytes, padding):
    request = asking_for(nbytes).replace(b"Host:", b"Padding: %b\r\nHost:" % (b"x" * padding))
    connection, asked = stall(narrow, request)
    assert nbytes <= queued_bytes(narrow) < nbytes + KIB
    with replies_on(connection) as replies:
        for _ in range(asked):
            status, body = next(replies)
            assert (status, len(body) // KIB) == (200, nbytes // KIB)
    assert queued_bytes(narrow) == 0


def test_unread_replies_that_were_made_at_once_fill_the_queue(narrow):
    request = asking_for(1536 * KIB)
    for _ in range(5):
        stall(narrow, request)
    assert reply_on(narrow.caller(request)).status == 429
    narrow.call("POST", "/v1/engines/e/lookup", LOOKUP)


def test_pipelined_requests_wait_in_the_socket_behind_an_unread_reply(narrow):
    before = narrow.memory()
    for _ in range(10):
        connection = narrow.caller()
        connection.settimeout(0.2)
        with suppress(TimeoutError):
            connection.sendall(asking_for(48 * KIB) * 100_000)
    wait_until(lambda: queued_bytes(narrow) >= 10 * 48 * KIB, "every reader to stall", 20)
    assert queued_bytes(narrow) < 10 * 49 * KIB
    assert narrow.memory() - before < 32 * MIB


def test_a_long_pipeline_is_answered_in_order(narrow):
    keys = [number % 4 for number in range(500)]
    requests = [post({"features": {"t": {"keys": [key]}}}) for key in keys]
    connection = narrow.caller(b"".join([asking_for(6 * MIB), *requests, PROBE]))
    with replies_on(connection) as replies:
        assert len(next(replies)[1]) > 6 * MIB
        for key in keys:
            assert json.loads(next(replies)[1])["features"]["t"]["values"] == [ROWS[key]]
        assert next(replies) == (200, b'{"state":"ready"}')


@pytest.mark.parametrize(
    "sent",
    [asking_for(16 * MIB), asking_for(MIB) * 16, asking_for(8 * MIB) * 2, EXPORT],
    ids=["large", "pipelined", "both", "export"],
)
def test_a_reader_that_stalls_is_dropped(impatient, sent):
    connection = impatient.caller(sent)
    wait_until(lambda: queued_bytes(impatient), "the reply to count", 20)
    wait_until(lambda: metric(impatient, "embed_connections") == 1, "the drop")
    wait_until(lambda: not metric(impatient, "embed_queued_requests"), "its place")
    assert queued_bytes(impatient) == 0
    assert bytes_until_closed(connection) < 16 * MIB


def test_a_slow_reader_gets_all_of_its_reply(impatient):
    connection = impatient.caller()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KIB)
    connection.sendall(asking_for(8 * MIB).replace(b"Host:", b"Connection: close\r\nHost:"))
    with connection.makefile("rb") as stream:
        # Less than a MiB in each deadline, for three deadlines.
        for _ in range(60):
            assert len(stream.read(32 * KIB)) == 32 * KIB
            time.sleep(0.1)
        assert len(stream.read()) > 8 * MIB - 60 * 32 * KIB


def test_a_pipelined_request_is_not_refused_for_the_reply_before_it(narrow):
    connection = narrow.caller(asking_for(9 * MIB) * 10)
    with replies_on(connection) as replies:
        assert [next(replies)[0] for _ in range(10)] == [200] * 10


def test_a_stalled_reader_is_one_busy_connection(tmp_path, certificate):
    flags = "--max-connections", 16, "--body-timeout-seconds", 3600
    with WideServer(tmp_path, certificate, *flags) as server:
        for _ in range(5):
            server.caller()
        for _ in range(9):
            assert server.caller(asking_for(16 * MIB)).recv(12).endswith(b"200")
        wait_until(lambda: queued_bytes(server) > 9 * 17 * MIB - 1, "every reader to stall", 20)
        server.call("POST", "/v1/engines/e/lookup", LOOKUP)


def test_a_reader_that_hangs_up_is_no_error(narrow):
    for _ in range(40):
        with narrow.caller(asking_for(16 * MIB)) as connection:
            connection.recv(1)
        wait_until(lambda: not queued_bytes(narrow), "its place")
    assert "without completing" not in narrow.log
