"""Tests that take `connect` or `client` run once on each client."""

import asyncio
import socket
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import httpx
import pytest
from tpu_embedding_client import AsyncClient, Client, ConnectionFailed
from tpu_embedding_client.steps import Block, Received, Request, Sleep


class Awaited:
    """An `AsyncClient` that a plain test can call."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        found = getattr(self._client, name)
        if not callable(found):
            return found
        return lambda *args, **kwargs: self._runner.run(found(*args, **kwargs))


def handled(request, handler):
    """`handler` takes an `httpx.Request`, and gives an `httpx.Response`."""
    headers = [line.split(": ", 1) for line in request.headers if ": " in line]
    content = b"".join(request.upload or [request.content])
    try:
        reply = handler(httpx.Request(request.verb, request.url, headers=headers, content=content))
    except httpx.TransportError as error:
        raise ConnectionFailed(str(error)) from error
    received = Received(
        reply.status_code, [b"%b: %b" % h for h in reply.headers.raw], reply.content
    )
    if request.sink and received.status == 200:
        request.sink(received)
    return received


@pytest.fixture
def pauses():
    """What a client would have slept for, before its retries."""
    return []


@pytest.fixture(params=[Client, AsyncClient], ids=["sync", "async"])
def connect(request, pauses, monkeypatch):
    """With `handler`, that function stands in for the network. With it or `retries`, no sleep."""
    monkeypatch.delenv("EMBED_KEY", raising=False)

    def make(url, handler=None, **options):
        class Sleepless(request.param):
            def _take(self, step):
                if isinstance(step, Sleep):
                    pauses.append(step.seconds)
                    step = Sleep(0)
                elif handler and isinstance(step, Request):
                    step = Block(partial(handled, step, handler))
                return super()._take(step)

        client = (Sleepless if handler or options.get("retries") else request.param)(url, **options)
        if request.param is Client:
            return opened.enter_context(client)
        opened.callback(lambda: runner.run(client.aclose()))
        return Awaited(client, runner)

    with asyncio.Runner() as runner, ExitStack() as opened:
        yield make


@pytest.fixture
def scripted(connect):
    """Takes a list of replies for each connection, which is then closed."""
    hung_up = threading.Semaphore(0)

    def play(script):
        for replies in script:
            connection, _ = listener.accept()
            with connection, connection.makefile("rb") as requests:
                for reply in replies:
                    while requests.readline().strip():
                        pass
                    connection.sendall(reply)
            hung_up.release()

    def start(*script, retries=0):
        played.append(pool.submit(play, script))
        return connect(f"http://127.0.0.1:{listener.getsockname()[1]}", retries=retries), hung_up

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(20)
        played = []
        yield start
        played[0].result()


@pytest.fixture
def client(connect, server):
    return connect(server.url)


@pytest.fixture
def name():
    return f"client-{uuid.uuid4().hex}"


@pytest.fixture
def engine(client, name):
    """Tables of dim 2, named after their key types. `int64` trains, and starts with two rows."""
    plain = {"dim": 2, "placement": "host"}
    trained = {"initializer": {"type": "zeros"}, "optimizer": {"type": "sgd", "learning_rate": 1}}
    tables = {key: plain | {"key": key} for key in ("uint64", "string")}
    tables |= {"int64": plain | trained, "index": plain | {"key": "index", "rows": 4}}
    client.create_engine(name, tables)
    client.upsert(name, "int64", [7, 3], [[1, 2], [3, 4]])
    return name
