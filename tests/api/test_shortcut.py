"""A lookup that arrives in one piece takes a shortcut, and must be answered as any other."""

import http.client
import json
import signal
import socket
import string
import struct
from contextlib import ExitStack
from itertools import product

import msgpack
import pytest

from tests.api.support import metric
from tests.support.server import Server

KEY = "Authorization: Bearer reader\r\n"
FOUND = {"features": {"t": {"keys": [1, 2]}}}


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    keys = {"EMBED_READ_KEYS": "reader", "EMBED_ADMIN_KEYS": "admin"}
    with Server(
        tmp_path_factory.mktemp("keyed") / "data", "--max-body-bytes", 500, env=keys
    ) as one:
        one.http.headers["Authorization"] = "Bearer admin"
        one.call("PUT", "/v1/engines/e", {"tables": {"t": {"dim": 2}}})
        one.call(
            "POST", "/v1/engines/e/update", {"upsert": {"t": {"keys": [1], "values": [[1, 2]]}}}
        )
        yield one


def request(body=FOUND, headers=KEY, path="e/lookup"):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = (
        f"POST /v1/engines/{path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n{headers}"
    )
    return f"{head}\r\n".encode() + body


def exchange(connection, sent):
    connection.sendall(sent)
    return receive(connection)


def receive(connection):
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        headers = {name.lower(): value for name, value in reply.getheaders()}
        varying = [headers.pop(name) for name in ("date", "server-timing")]
        assert all(varying)
        return reply.status, headers, reply.read()


@pytest.mark.parametrize(
    ("body", "headers", "path", "status"),
    [
        (FOUND, KEY, "e/lookup", 200),
        (FOUND, f"{KEY}Accept: application/msgpack\r\n", "e/lookup", 200),
        (msgpack.packb(FOUND), f"{KEY}Content-Type: application/msgpack\r\n", "e/lookup", 200),
        (FOUND, f"{KEY}Connection: close\r\n", "e/lookup", 200),
        (FOUND | {"min_version": 2}, KEY, "e/lookup", 200),
        (FOUND | {"min_version": 9, "timeout_ms": 1}, KEY, "e/lookup", 503),
        (FOUND, "", "e/lookup", 401),
        (FOUND, "Authorization: Bearer other\r\n", "e/lookup", 401),
        (FOUND, KEY, "nowhere/lookup", 404),
        (FOUND, KEY, "e/update", 403),
        ({"features": {"t": {"keys": [1.5]}}}, KEY, "e/lookup", 422),
        ({"features": {"t": {"keys": [1] * 200}}}, KEY, "e/lookup", 413),
    ],
)
def test_the_reply_is_the_usual_one(keyed, body, headers, path, status):
    replies = []
    # The shortcut declines a head this long.
    for padding in ("", f"Padding: {'x' * 5000}\r\n"):
        with socket.create_connection(("127.0.0.1", keyed.port)) as connection:
            sent = request(body, f"{headers}X-Request-Id: same\r\n{padding}", path)
            replies.append(exchange(connection, sent))
    assert replies[0] == replies[1]
    assert replies[0][0] == status


def test_both_ways_share_a_connection_and_the_metrics(keyed):
    before = metric(keyed, "lookup_keys_total")
    with socket.create_connection(("127.0.0.1", keyed.port)) as connection:
        for sent, status in [*[(request(), 200)] * 12, (request(b"{"), 400)] * 3:
            assert exchange(connection, sent)[0] == status
    assert metric(keyed, "lookup_keys_total") == before + 2 * 36


def test_a_body_that_looks_like_a_lookup_stays_a_body(keyed):
    inner = request()
    head = request(inner, f"{KEY}Expect: 100-continue\r\n").removesuffix(inner)
    with socket.create_connection(("127.0.0.1", keyed.port)) as connection:
        connection.sendall(head)
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        assert exchange(connection, inner)[0] == 400


def test_a_caller_that_has_closed_its_side_gets_its_reply(keyed):
    with socket.create_connection(("127.0.0.1", keyed.port)) as connection:
        connection.sendall(request())
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(1000).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("callers", [2, 32, 33, 200])
def test_callers_ready_at_once_get_their_own_replies_though_some_reset(keyed, callers):
    with ExitStack() as opened:
        connections = [
            opened.enter_context(socket.create_connection(("127.0.0.1", keyed.port), timeout=30))
            for _ in range(callers)
        ]
        for connection in connections:
            assert exchange(connection, request())[0] == 200
        staying = {}
        # A stopped server finds every request waiting in one turn of its loop.
        keyed.process.send_signal(signal.SIGSTOP)
        try:
            for number, connection in enumerate(connections):
                connection.sendall(request(headers=f"{KEY}X-Request-Id: caller-{number}\r\n"))
                if number % 3:
                    staying[number] = connection
                else:
                    connection.setsockopt(
                        socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                    )
                    connection.close()
        finally:
            keyed.process.send_signal(signal.SIGCONT)
        for number, connection in staying.items():
            status, headers, body = receive(connection)
            assert (status, headers["x-request-id"]) == (200, f"caller-{number}")
            assert json.loads(body)["features"]["t"]["values"][0] == [1, 2]
            again = exchange(connection, request(headers=f"{KEY}X-Request-Id: next\r\n"))
            assert again[1]["x-request-id"] == "next"
    assert "Traceback" not in keyed.log


@pytest.mark.parametrize("cut", [0, 30, -len(json.dumps(FOUND)), -5])
def test_an_offer_of_http_2_is_declined_and_keeps_its_body(keyed, cut):
    offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    headers = f"{KEY}X-Request-Id: same\r\n"
    sent = request(headers=headers + offer)
    with socket.create_connection(("127.0.0.1", keyed.port)) as connection:
        for _ in range(2):
            connection.sendall(sent[:cut])
            # The server has read that piece by the time it answers a later connection.
            keyed.call("GET", "/v1/node")
            reply = exchange(connection, sent[cut:])
            assert reply[0] == 200
            assert reply == exchange(connection, request(headers=headers))


def test_a_tunnel_is_refused(keyed):
    with socket.create_connection(("127.0.0.1", keyed.port)) as connection:
        connection.sendall(b"CONNECT 127.0.0.1:1 HTTP/1.1\r\nHost: x\r\n\r\n")
        assert connection.recv(1000).startswith(b"HTTP/1.1 400")


def test_heads_of_many_tiny_headers_are_not_remembered(keyed):
    names = product(string.ascii_lowercase + string.digits, repeat=2)
    tiny = "".join(f"{first}{second}:\r\n" for first, second in names)
    with socket.create_connection(("127.0.0.1", keyed.port)) as connection:
        assert exchange(connection, request(headers=KEY + tiny))[0] == 200
        before = keyed.memory()
        for number in range(400):
            sent = request(headers=f"{KEY}X-Request-Id: {number}\r\n{tiny}")
            assert exchange(connection, sent)[0] == 200
    assert keyed.memory() - before < 20 << 20
