"""Both Python clients over TLS."""

import asyncio
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import uvloop
from tpu_embedding_client import AsyncClient, ConnectionFailed, TooLarge, Untrusted

from tests.client.conftest import connect, pauses  # noqa: F401
from tests.operations.sockets import SocketServer
from tests.support.proxy import Proxy


@pytest.fixture(scope="module")
def url(tmp_path_factory, certificate):
    with SocketServer(tmp_path_factory.mktemp("client"), certificate) as server:
        yield server.url


def test_files_and_rows_of_many_records(connect, url, certificate, tmp_path):  # noqa: F811
    client = connect(url, verify=certificate, retries=0)
    rows = np.random.default_rng(0).random((40_000, 64), np.float32)
    np.save(tmp_path / "in.npy", rows)
    client.import_table("tls", "t", tmp_path / "in.npy", mode="replace", placement="host")
    client.upsert("tls", "t", np.arange(len(rows)), -rows)
    client.export_table("tls", "t", tmp_path / "out.npy")
    assert (np.load(tmp_path / "out.npy") == -rows).all()
    assert (client.lookup("tls", "t", np.arange(len(rows))) == -rows).all()


def test_only_a_known_authority_and_name_are_trusted(
    connect,  # noqa: F811
    url,
    certificate,
    tmp_path,
    monkeypatch,
):
    for address, verify in ((url, True), (url.replace("127.0.0.1", "e.localhost"), certificate)):
        client = connect(address, verify=verify, proxy="", retries=0)
        with pytest.raises(Untrusted):
            client.node()
        with pytest.raises(Untrusted):
            client.export_table("e", "t", tmp_path / "out.npy")
    assert connect(url, verify=False).ready()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert connect(url).ready()
    with pytest.raises(FileNotFoundError):
        connect(url, verify=tmp_path / "absent.pem")


def test_a_proxy_is_asked_for_a_tunnel(connect, url, certificate):  # noqa: F811
    with Proxy() as proxy:
        assert connect(url, verify=certificate, proxy=proxy.url, retries=0).ready()
    assert proxy.asked == [f"CONNECT {url.removeprefix('https://')}"]


@pytest.mark.parametrize("child", ["pass", "client.node()", "client.close()"])
def test_a_forked_process_leaves_its_parents_session_alone(url, certificate, child):
    script = f"""
import os, sys
from tpu_embedding_client import Client
client = Client({url!r}, verify={str(certificate)!r}, proxy=sys.argv[1], retries=0)
client.node()
if not os.fork():
    {child}
    sys.exit()
assert not os.wait()[1]
client.node()
"""
    with Proxy() as proxy:
        subprocess.run([sys.executable, "-c", script, proxy.url], check=True, timeout=120)
    assert len(proxy.asked) == 1 + ("node" in child)


@contextmanager
def answering_once(certificate, answer, asks_for_certificate=False):
    """Gives a URL. `answer` gets the connection after a request's head, and it is then closed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    if asks_for_certificate:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(certificate)

    def serve():
        with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.recv(4096)
            answer(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(60)
        served = pool.submit(serve)
        yield f"https://127.0.0.1:{listener.getsockname()[1]}"
        served.result()


def test_a_gateway_is_shown_the_clients_certificate(connect, certificate):  # noqa: F811
    def answer(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")

    with answering_once(certificate, answer, asks_for_certificate=True) as url:
        assert connect(url, verify=certificate, cert=certificate, retries=0).metrics() == "ok"


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("has_length", [True, False])
def test_an_export_is_whole_if_a_proxy_closes_while_the_disk_is_behind(
    run, has_length, certificate, tmp_path
):
    pieces, writing = [b"a", b"b" * (1 << 20), b"c" * 50_000], threading.Event()
    length = b"Content-Length: %d\r\n" % sum(map(len, pieces)) if has_length else b""

    def answer(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\nEmbed-Version: 1\r\n%b\r\n%b" % (length, pieces[0]))
        writing.wait(60)
        for piece in pieces[1:]:
            connection.sendall(piece)
            time.sleep(0.1)
        if not has_length:  # Without TLS's own goodbye, the end could be a cut.
            with suppress(OSError):
                connection.unwrap()

    def slow_disk(done, _):
        if done == 1:
            writing.set()
            time.sleep(0.6)

    async def export(url):
        async with AsyncClient(url, verify=False, retries=0) as client:
            await client.export_table("e", "t", tmp_path / "out.npy", progress=slow_disk)

    with answering_once(certificate, answer) as url:
        run(export(url))
    assert (tmp_path / "out.npy").stat().st_size == sum(map(len, pieces))


def test_a_large_body_is_not_written_on_to_a_lost_connection(certificate, caplog):
    rows = np.zeros((100_000, 128), np.float32)

    def refuse(connection):
        connection.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")

    async def upsert(url):
        async with AsyncClient(url, verify=False, retries=0) as client:
            await client.upsert("e", "t", np.arange(len(rows)), rows)

    with answering_once(certificate, refuse) as url, pytest.raises((TooLarge, ConnectionFailed)):
        asyncio.run(upsert(url))
    assert "socket.send() raised exception" not in caplog.text
