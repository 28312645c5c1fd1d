"""Lost replies, busy servers and strange answers."""

import asyncio
import io
import pickle
import socket
import time
from email.utils import formatdate

import httpx
import msgpack
import pytest
from tpu_embedding_client import (
    AsyncClient,
    Client,
    ConnectionFailed,
    Imported,
    NoRoom,
    Overloaded,
    Pending,
    TimedOut,
    Unavailable,
    UnexpectedReply,
)

MOCK = "http://127.0.0.1/mocked"  # Only ever used with a handler.


def answer(**body):
    return httpx.Response(200, content=msgpack.packb(body))


def refusal(status, retry_after=None):
    headers = {"retry-after": retry_after} if retry_after else {}
    return httpx.Response(status, json={"error": {"code": "c", "message": "m"}}, headers=headers)


@pytest.fixture
def losing(server):
    """Makes a handler that reaches the real server, and loses its first replies."""

    def make(losses):
        def handle(request):
            nonlocal losses
            headers = {n: v for n, v in request.headers.items() if n != "transfer-encoding"}
            reply = server.http.post(request.url, headers=headers, content=request.content)
            if (losses := losses - 1) >= 0:
                raise httpx.ReadError("lost")
            return httpx.Response(reply.status_code, content=reply.content)

        return handle

    return make


def test_a_gradient_is_applied_once_however_many_replies_are_lost(connect, server, engine, losing):
    client, step = connect(server.url, losing(5), retries=2), {"int64": ([7], [[1, 1]])}

    with pytest.raises(ConnectionFailed) as failed:
        client.update(engine, gradients=step)
    client.update(engine, gradients=step, idempotency_key=failed.value.idempotency_key)
    assert client.lookup(engine, "int64", [7]).tolist() == [[0, 1]]

    client.update(engine, gradients=step)
    assert client.lookup(engine, "int64", [7]).tolist() == [[-1, 0]]


def test_an_upsert_in_pieces_resumes_with_its_errors_key(connect, server, engine, losing):
    handlers = iter([losing(0), losing(1)])
    client = connect(server.url, lambda request: next(handlers, losing(0))(request), retries=0)
    rows = engine, "int64", [0, 1, 2], [[1, 1], [2, 2], [3, 3]]

    with pytest.raises(ConnectionFailed) as failed:
        client.upsert(*rows, piece_rows=1)
    client.delete(engine, "int64", [0])
    client.upsert(*rows, piece_rows=1, idempotency_key=failed.value.idempotency_key)
    assert client.lookup(engine, "int64", [0, 1, 2]).tolist() == [[0, 0], [2, 2], [3, 3]]


def test_an_upsert_in_pieces_stays_with_one_engine(connect, server, engine, name, losing):
    other, alias = f"{name}-other", f"{name}-live"
    server.call("PUT", f"/v1/engines/{other}", {"tables": {"int64": {"dim": 2}}})
    server.call("PUT", f"/v1/aliases/{alias}", {"engine": engine})

    def move_alias_after(request):
        reply = losing(0)(request)
        server.call("PUT", f"/v1/aliases/{alias}", {"engine": other})
        return reply

    client = connect(server.url, move_alias_after)
    assert client.upsert(alias, "int64", [0, 1], [[1, 1], [2, 2]], piece_rows=1).engine == engine
    assert client.lookup(engine, "int64", [0, 1]).tolist() == [[1, 1], [2, 2]]
    assert server.call("GET", f"/v1/engines/{other}")["tables"]["int64"]["rows"] == 0
    server.call("DELETE", f"/v1/aliases/{alias}")


def test_a_snapshot_is_taken_and_deleted_once_with_its_key(connect, server, engine, name, losing):
    with pytest.raises(ConnectionFailed) as failed:
        connect(server.url, losing(1), retries=0).take_snapshot()
    client, key = connect(server.url), failed.value.idempotency_key
    later = client.delete(engine, "int64", [0]).version

    taken = client.take_snapshot(idempotency_key=key).version
    assert taken < later
    assert client.wait(client.start_snapshot(idempotency_key=key)).version == taken
    first, repeat = (client.delete_snapshot(taken, idempotency_key=name) for _ in range(2))
    assert first == repeat
    assert not {taken, later} & {kept.version for kept in client.list_snapshots() if kept.pinned}


def test_an_import_is_applied_once_when_its_reply_is_lost(connect, server, name, losing):
    client = connect(server.url, losing(1))
    file = io.BytesIO(b"a 1.0 2.0\n")
    assert client.import_table(name, "t", file, format="word2vec", placement="host").rows == 1


def test_each_attempt_sends_the_whole_file_and_a_pipe_gets_one_attempt(connect):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    def refuse(request):
        bodies.append(request.content)
        return refusal(503)

    for kind, attempts in ((io.BytesIO, 2), (Pipe, 1)):
        bodies, file = [], kind(b"#rows")
        file.read(1)
        with pytest.raises(Unavailable):
            connect(MOCK, refuse, retries=1).import_table("e", "t", file, format="csv")
        assert bodies == [b"rows"] * attempts


def test_pauses_grow_and_honour_retry_after(connect, pauses):
    in_a_while = formatdate(time.time() + 50, usegmt=True)
    replies = [refusal(502), refusal(504, "soon"), refusal(429, "7"), refusal(503, in_a_while)]
    replies.append(answer(version=1))

    assert connect(MOCK, lambda _: replies.pop(0)).delete_engine("e").version == 1

    assert 0.1 <= pauses[0] <= 0.2 <= pauses[1] <= 0.4 and 7.4 <= pauses[2] <= 7.8
    assert 2 < pauses[3] <= 51.6


def test_what_will_not_pass_soon_is_not_retried(connect, pauses):
    with pytest.raises(NoRoom):
        connect(MOCK, lambda _: refusal(507)).delete_engine("e")
    with pytest.raises(Overloaded) as refused:
        connect(MOCK, lambda _: refusal(429, "3600")).delete_engine("e")
    probe = connect(MOCK, lambda _: httpx.Response(503, json={"state": "draining"})).ready()

    assert not probe and probe.state == "draining"
    assert not pauses
    copy = pickle.loads(pickle.dumps(refused.value))
    assert (copy.code, copy.status, copy.retry_after_seconds) == ("c", 429, 3600)


@pytest.mark.parametrize(("follows", "expected"), [(True, [None, 9, 12]), (False, [None, 2, 12])])
def test_reads_ask_for_the_newest_write(connect, follows, expected):
    versions, asked = [9, 4], []

    def handle(request):
        assert request.url.path.startswith("/mocked/v1/")
        if request.url.path.endswith("update"):
            return answer(engine="e", version=versions.pop(0), added_later=True)
        asked.append(msgpack.unpackb(request.content).get("min_version"))
        found = {"features": {}, "keys": [], "scores": [], "missing": []}
        return answer(engine="e", version=20, **found, added_later=[1])

    client = connect(MOCK, handle, read_your_writes=follows)
    client.lookup_features("e", {})
    client.update("e")
    client.update("e")
    client.search("e", "t", query=[], min_version=2)
    client.lookup_features("e", {}, min_version=12)
    assert asked == expected


def test_answers_from_something_else(connect, tmp_path):
    with pytest.raises(Unavailable, match=r"502.*Bad gateway"):
        connect(MOCK, lambda _: httpx.Response(502, text="<h1>Bad gateway</h1>")).node()
    client = connect(MOCK, lambda _: httpx.Response(200, text="<h1>Welcome</h1>"))
    for call in (
        client.node,
        client.ready,
        lambda: client.export_table("e", "t", tmp_path / "a.npy"),
    ):
        with pytest.raises(UnexpectedReply):
            call()
    assert not list(tmp_path.iterdir())


def test_an_export_that_is_cut_short_starts_again_or_leaves_nothing(scripted, tmp_path):
    whole = b"HTTP/1.1 200 OK\r\nEmbed-Version: 3\r\nContent-Length: 5\r\n\r\nwhole"
    client, _ = scripted(*[[whole[:-1]]] * 3, [whole], retries=1)
    path = tmp_path / "a"
    with pytest.raises(ConnectionFailed):
        client.export_table("e", "t", path, format="npy")
    assert not list(tmp_path.iterdir())

    assert client.export_table("e", "t", path, format="npy").version == 3
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"whole")


@pytest.mark.parametrize("work", ["export", "import"])
def test_a_cancelled_transfer_hangs_up_and_leaves_nothing(tmp_path, work):
    async def cancel(listener):
        async with AsyncClient(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
            task = asyncio.create_task(
                client.export_table("e", "t", tmp_path / "a.npy")
                if work == "export"
                else client.import_table("e", "t", io.BytesIO(bytes(32 << 20)), format="csv")
            )
            connection, _ = await asyncio.to_thread(listener.accept)
            assert len(list(tmp_path.iterdir())) == (work == "export")
            task.cancel()
            with connection, connection.makefile("rb") as sent:
                with pytest.raises(asyncio.CancelledError):
                    await task
                assert not sent.read().endswith(b"\r\n0\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(cancel(listener))
    assert not list(tmp_path.iterdir())


def test_a_server_that_is_absent_or_silent(connect):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        client = connect(url, timeout=0.05, long_timeout=0.05, retries=0)
        with pytest.raises(ConnectionFailed, match=url):
            client.node()
        listener.listen()
        for call in (client.node, client.take_snapshot):
            with pytest.raises(TimedOut):
                call()


def test_long_work_waits_without_limit_only_for_its_reply(connect):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as deaf:
        client = connect(f"http://127.0.0.1:{deaf.getsockname()[1]}", timeout=0.05, retries=0)
        with pytest.raises(TimedOut):  # While it sends.
            client.import_table("e", "t", io.BytesIO(bytes(32 << 20)), format="csv")
        with pytest.raises(TimedOut):  # While it connects, since the first one fills the backlog.
            client.take_snapshot()


def test_a_tls_fault_is_a_failed_connection(connect, server, pauses):
    with pytest.raises(ConnectionFailed, match=r"TLS|SSL") as failed:
        connect(server.url.replace("http", "https"), retries=2).delete("e", "t", [1])
    assert failed.value.idempotency_key
    assert len(pauses) == 2


def test_a_wait_can_time_out(connect):
    client, reports = connect(MOCK, lambda _: answer(state="running", rows=5)), []
    with pytest.raises(TimedOut, match="still running"):
        client.wait(Pending("id", Imported), timeout=0, progress=lambda *told: reports.append(told))
    assert reports == [(5, None)]


def test_bad_settings_are_refused_without_showing_a_secret():
    bad_ports = [f"http://127.0.0.1:{port}" for port in ("x", 65536, -1)]
    for url in ("", "127.0.0.1:1", "ftp://127.0.0.1", f"{MOCK}?a", *bad_ports):
        with pytest.raises(ValueError, match="URL"):
            Client(url)
    for url, key in (("http://me:secret@127.0.0.1", ""), (MOCK, "secret\nx"), (MOCK, "secreté")):
        with pytest.raises(ValueError) as refused:
            Client(url, key=key)
        assert "secret" not in str(refused.value)
