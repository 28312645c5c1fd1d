"""What a balancer, other threads or Ctrl-C may do to a connection, over real sockets."""

import io
import os
import resource
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import numpy as np
import pytest
from tpu_embedding_client import Client, ConnectionFailed, Refused, TimedOut, TooLarge

from tests.support.server import Server

PLAIN = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n"
LAST = b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nok"
LOOSE = {
    "bare newlines": PLAIN.replace(b"\r", b""),
    "folded header": PLAIN.replace(b"OK\r\n", b"OK\r\nVia: a,\r\n b\r\n"),
    "control byte": PLAIN.replace(b"OK\r\n", b"OK\r\nSet-Cookie: a=\x01\r\n"),
    "length and chunks": CHUNKED.replace(b"OK\r\n", b"OK\r\nContent-Length: 2\r\n"),
    "padded chunk size": CHUNKED.replace(b"\n1\r", b"\n1  \r"),
}
BROKEN = {
    "none": b"",
    "cut head": PLAIN[:20],
    "cut body": PLAIN[:-1],
    "cut chunks": CHUNKED[:-8],
    "not HTTP": b"-ERR not HTTP\r\n\r\n",
    "upgrade": b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n",
}


def test_a_connection_is_reused_until_the_other_end_closes_it(scripted):
    client, hung_up = scripted([PLAIN, CHUNKED, PLAIN], [LAST], [PLAIN])
    assert [client.metrics() for _ in range(3)] == ["ok"] * 3
    hung_up.acquire()
    assert [client.metrics() for _ in range(2)] == ["ok"] * 2


@pytest.mark.parametrize("reply", LOOSE.values(), ids=LOOSE)
def test_a_loosely_written_reply_is_read(scripted, reply):
    client, _ = scripted([reply, PLAIN])
    assert [client.metrics() for _ in range(2)] == ["ok"] * 2


def test_an_interim_reply_is_passed_over(scripted):
    client, _ = scripted([b"HTTP/1.1 103 Early Hints\r\nContent-Length: 0\r\n\r\n" + PLAIN, PLAIN])
    assert [client.metrics() for _ in range(2)] == ["ok"] * 2


def test_a_redirect_is_named_and_not_followed(scripted):
    client, _ = scripted([PLAIN.replace(b"200 OK", b"308 Moved\r\nLocation: /moved/metrics")])
    with pytest.raises(Refused, match="redirects to '/moved/metrics'"):
        client.metrics()


@pytest.mark.parametrize("more", [PLAIN.replace(b"ok", b"no"), b"junk"])
def test_what_follows_a_reply_answers_no_call(scripted, more):
    client, _ = scripted([PLAIN + more], [PLAIN])
    assert [client.metrics() for _ in range(2)] == ["ok"] * 2


@pytest.mark.parametrize("reply", BROKEN.values(), ids=BROKEN)
def test_a_broken_reply_fails_only_its_own_call(scripted, reply):
    client, _ = scripted([reply], [PLAIN])
    with pytest.raises(ConnectionFailed):
        client.metrics()
    assert client.metrics() == "ok"


@pytest.mark.parametrize("rows", [20_000, 200_000])
def test_a_body_that_is_refused_early_gives_the_refusal(connect, small_bodies, rows):
    client = connect(small_bodies.url, retries=0)
    with pytest.raises(TooLarge):
        client.upsert("e", "t", np.arange(rows), np.ones((rows, 2)))
    assert client.ready()


@pytest.fixture(scope="module")
def small_bodies(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("small") / "data", "--max-body-bytes", 1024) as running:
        yield running


def test_no_call_waits_for_another_calls_connection():
    calls = 120
    with (
        socket.create_server(("127.0.0.1", 0), backlog=calls) as listener,
        ThreadPoolExecutor(calls) as pool,
        Client(f"http://127.0.0.1:{listener.getsockname()[1]}", retries=0) as client,
        ExitStack() as stack,
    ):
        listener.settimeout(20)
        replies = [pool.submit(client.metrics) for _ in range(calls)]
        for connection in [stack.enter_context(listener.accept()[0]) for _ in range(calls)]:
            connection.recv(4096)
            connection.sendall(PLAIN)
        assert [reply.result() for reply in replies] == ["ok"] * calls


def test_a_kept_connection_that_closes_unanswered_is_replaced_at_once(scripted):
    client, _ = scripted([PLAIN, b""], [PLAIN])
    assert [client.metrics() for _ in range(2)] == ["ok"] * 2


def test_long_work_does_not_wait_without_limit_for_that_replacement(connect):
    def serve():
        with listener.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(PLAIN)
            connection.recv(4096)
            return socket.create_connection(listener.getsockname())  # It fills the backlog.

    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        listener.settimeout(20)
        client = connect(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=1, retries=0)
        with ThreadPoolExecutor(1) as pool:
            served = pool.submit(serve)
            assert client.metrics() == "ok"
            with pytest.raises(TimedOut):
                client.take_snapshot()
        served.result().close()


def test_an_upload_is_not_risked_on_a_kept_connection(connect):
    def serve():
        for reply in (PLAIN, PLAIN.replace(b"200 OK", b"413 Too Large")):
            connection = held.enter_context(listener.accept()[0])
            connection.recv(4096)
            connection.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as held:
        listener.settimeout(20)
        held.enter_context(ThreadPoolExecutor(1)).submit(serve)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        client = connect(url, retries=0, long_timeout=20)
        assert client.metrics() == "ok"
        with pytest.raises(TooLarge):
            client.import_table("e", "t", io.BytesIO(b"1,2\n"), format="csv")


def test_a_silent_address_does_not_hide_a_names_others(connect, server):
    try:
        full = socket.create_server(("::1", server.port), family=socket.AF_INET6, backlog=0)
    except OSError:
        pytest.skip("This machine has no IPv6 loopback.")
    with full, socket.create_connection(("::1", server.port)):
        assert connect(f"http://localhost:{server.port}", retries=0).live()


def test_a_process_with_many_open_files(connect, server, engine, tmp_path):
    """`select` cannot watch a socket from number 1,024 up."""
    limits, rows = resource.getrlimit(resource.RLIMIT_NOFILE), np.ones((500_000, 2), np.float32)
    np.save(tmp_path / "in.npy", rows)
    with ExitStack() as held:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        held.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1024):
            held.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        late = connect(server.url, retries=0)
        late.import_table(engine, "t", tmp_path / "in.npy", placement="host")
        assert (late.lookup(engine, "t", np.arange(50_000)) == 1).all()


def test_a_process_that_can_open_no_file(connect, server):
    assert connect(server.url).live()  # The event loop and all modules are now loaded.
    client, limits = connect(server.url, retries=0), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(ConnectionFailed, match="files"):
            client.live()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert client.live()


@pytest.mark.parametrize("raised", [KeyboardInterrupt, LookupError])
def test_a_signal_ends_a_wait_that_has_no_limit(raised):
    def handler(*_):
        raise raised

    def interrupt():
        connection = held.enter_context(listener.accept()[0])
        connection.recv(4096)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as held:
        held.callback(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, handler))
        held.enter_context(ThreadPoolExecutor(1)).submit(interrupt)
        client = held.enter_context(Client(f"http://127.0.0.1:{listener.getsockname()[1]}"))
        with pytest.raises(raised):
            client.take_snapshot()


def interrupted_at(call, line):
    """Whether Ctrl-C came, at the `line`-th line of the connections' code that the call ran."""
    lines = count()

    def trace(frame, event, _):
        if not frame.f_globals["__name__"].endswith((".transfer", ".connections")):
            return None
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


def test_the_call_after_an_interrupted_one_works(small_bodies):
    with Client(small_bodies.url, retries=0, timeout=5) as client:
        version, line = client.node().version, 0
        while interrupted_at(client.node, line):
            assert client.node().version == version
            line += 1
    assert line > 30
