"""Both Python clients over TLS."""

import asyncio
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import uvloop
from tpu_embedding_client import AsyncClient, ConnectionFailed, TooLarge

from tests.client.conftest import connect, pauses  # noqa: F401
from tests.operations.sockets import SocketServer


@pytest.fixture(scope="module")
def url(tmp_path_factory, certificate):
    with SocketServer(tmp_path_factory.mktemp("client"), certificate) as server:
        yield server.url


def test_files_and_rows_of_many_records(connect, url, certificate, tmp_path):  # noqa: F811
    client = connect(url, verify=ssl.create_default_context(cafile=certificate), retries=0)
    rows = np.random.default_rng(0).random((40_000, 64), np.float32)
    np.save(tmp_path / "in.npy", rows)
    client.import_table("tls", "t", tmp_path / "in.npy", mode="replace", placement="host")
    client.upsert("tls", "t", np.arange(len(rows)), -rows)
    client.export_table("tls", "t", tmp_path / "out.npy")
    assert (np.load(tmp_path / "out.npy") == -rows).all()
    assert (client.lookup("tls", "t", np.arange(len(rows))) == -rows).all()


def test_an_unknown_authority_or_another_name_is_refused(connect, url, certificate):  # noqa: F811
    trusting = ssl.create_default_context(cafile=certificate)
    trusting.hostname_checks_common_name = False
    for address, verify in ((url, True), (url.replace("127.0.0.1", "localhost"), trusting)):
        with pytest.raises(ConnectionFailed, match="CERTIFICATE_VERIFY_FAILED"):
            connect(address, verify=verify, retries=0).node()
    assert connect(url, verify=False).ready()


@contextmanager
def answering_once(certificate, answer):
    """Gives a URL. `answer` gets the connection after a request's head, and it is then closed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)

    def serve():
        with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.recv(4096)
            answer(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(60)
        served = pool.submit(serve)
        yield f"https://127.0.0.1:{listener.getsockname()[1]}"
        served.result()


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
