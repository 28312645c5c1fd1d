"""Clients that offer HTTP/2 on a plain connection."""

import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.operations.support import ROWS, connect, create
from tests.support.server import Server

BODIES = [json.dumps({"features": {"t": {"keys": [key]}}}) for key in (1, 2)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("clients") / "data") as running:
        for placement in ("host", "device"):
            create(running, placement, placement)
        yield running


def java(url, framing):
    return ["java", Path(__file__).with_name("Lookups.java"), url, framing, *BODIES]


def curl(url, framing):
    chunked = ["-H", "Transfer-Encoding: chunked"] if framing == "chunked" else []
    first, second = (["--http2", "-sS", "-w", "\n", *chunked, "-d", body, url] for body in BODIES)
    return ["curl", *first, "--next", *second]


def copy(source, sink):
    copied = b""
    while chunk := source.recv(1 << 16):
        sink.sendall(chunk)
        copied += chunk
    sink.shutdown(socket.SHUT_WR)
    return copied


def relay_one_connection(listener, server):
    """Gives what the client sent. A second connection is refused."""
    with listener:
        inward, _ = listener.accept()
    with inward, connect(server) as outward, ThreadPoolExecutor() as threads:
        threads.submit(copy, outward, inward)
        return copy(inward, outward)


@pytest.mark.parametrize("placement", ["host", "device"])
@pytest.mark.parametrize("framing", ["sized", "chunked"])
@pytest.mark.parametrize("client", [java, curl])
def test_two_lookups_on_one_connection(server, client, framing, placement):
    listener = socket.create_server(("127.0.0.1", 0))
    listener.settimeout(120)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1/engines/{placement}/lookup"
    with ThreadPoolExecutor() as threads:
        relaying = threads.submit(relay_one_connection, listener, server)
        # With no other variable, neither client can be sent to a proxy.
        environment = {"PATH": os.environ["PATH"]}
        printed = subprocess.check_output(client(url, framing), env=environment, timeout=120)
    found = [json.loads(line)["features"]["t"]["values"] for line in printed.splitlines()]
    assert found == [[ROWS[1]], [ROWS[2]]]
    sent = relaying.result().lower()
    assert b"upgrade: h2c" in sent
    assert sent.count(b"transfer-encoding: chunked") == (2 if framing == "chunked" else 0)
