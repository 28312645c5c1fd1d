"""What cancellation and many tasks may do to an `AsyncClient`, over real sockets."""

import asyncio
import gc
import socket
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import uvloop
from tpu_embedding_client import AsyncClient, TimedOut

MOST_CONNECTIONS = 100


class Peer:
    """Answers each request once `barrier` lets it."""

    def __init__(self):
        self.barrier, self.handlers = asyncio.Barrier(1), []

    async def handle(self, reader, writer):
        self.handlers.append(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            while await reader.readuntil(b"\r\n\r\n"):
                await self.barrier.wait()
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
        writer.close()


@asynccontextmanager
async def connected(**options):
    peer = Peer()
    async with await asyncio.start_server(peer.handle, "127.0.0.1", 0, backlog=1024) as listener:
        url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        try:
            async with AsyncClient(url, retries=0, **options) as client:
                yield client, peer
        finally:
            for handler in peer.handlers:
                handler.cancel()


def open_files():
    return len(list(Path("/dev/fd").iterdir()))


async def all_answered(client, calls):
    return await asyncio.gather(*(client.metrics() for _ in range(calls))) == ["ok"] * calls


@pytest.mark.parametrize("warm", [False, True], ids=["new connection", "reused connection"])
def test_a_call_cancelled_at_any_point_gives_up_its_connection(warm):
    async def check():
        async with connected(timeout=10) as (client, peer):
            finished = []
            for turns in range(60):
                if warm:
                    await client.metrics()
                task = asyncio.create_task(client.metrics())
                for _ in range(turns):
                    await asyncio.sleep(0)
                finished.append(not task.cancel())
                await asyncio.wait([task])
            assert set(finished) == {False, True}

            peer.barrier = asyncio.Barrier(MOST_CONNECTIONS)
            assert await all_answered(client, MOST_CONNECTIONS)

    asyncio.run(check())
    gc.collect()


def test_many_tasks_take_turns_on_the_same_connections():
    async def check():
        async with connected() as (client, peer):
            peer.barrier = asyncio.Barrier(MOST_CONNECTIONS)
            assert await all_answered(client, 3 * MOST_CONNECTIONS)
            assert len(peer.handlers) == MOST_CONNECTIONS

    asyncio.run(check())


def test_a_client_serves_one_loop_after_another(server):
    async def use():
        assert all(await asyncio.gather(*(client.live() for _ in range(MOST_CONNECTIONS + 1))))

    client = AsyncClient(server.url, retries=0)
    for run in (asyncio.run, uvloop.run, asyncio.run):
        run(use())
    asyncio.run(client.aclose())


def test_two_loops_at_once_are_refused():
    async def check():
        async with connected() as (client, peer):
            peer.barrier = asyncio.Barrier(2)
            call = asyncio.create_task(client.metrics())
            await asyncio.sleep(0)
            with pytest.raises(RuntimeError, match="another event loop"):
                await asyncio.to_thread(asyncio.run, client.metrics())
            await peer.barrier.wait()
            assert await call == "ok"

    asyncio.run(check())


def test_a_call_that_outlives_its_client_closes_its_connection():
    async def check():
        async with connected() as (client, peer):
            peer.barrier = asyncio.Barrier(2)
            call = asyncio.create_task(client.metrics())
            await asyncio.sleep(0)
            await client.aclose()
            await peer.barrier.wait()
            assert await call == "ok"
            assert not (await asyncio.wait(peer.handlers, timeout=60))[1]

    asyncio.run(check())


def test_the_wait_for_a_connection_times_out_and_says_so():
    async def check():
        async with connected(timeout=1) as (client, peer):
            peer.barrier = asyncio.Barrier(MOST_CONNECTIONS + 1)
            # A snapshot waits for its reply without limit.
            held = [asyncio.create_task(client.take_snapshot()) for _ in range(MOST_CONNECTIONS)]
            await asyncio.sleep(0)
            with pytest.raises(TimedOut, match="other calls"):
                await client.metrics()
            for task in held:
                task.cancel()
            await asyncio.wait(held)

            peer.barrier = asyncio.Barrier(1)
            assert await client.metrics() == "ok"

    asyncio.run(check())


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_bodies_of_many_pieces_go_both_ways(run, server, name, tmp_path):
    rows = np.random.default_rng(0).random((30_000, 64), np.float32)
    np.save(tmp_path / "in.npy", rows)

    async def check():
        async with AsyncClient(server.url, retries=0) as client:
            await client.import_table(name, "t", tmp_path / "in.npy", placement="host")
            await client.upsert(name, "t", np.arange(len(rows)), -rows)
            await client.export_table(name, "t", tmp_path / "out.npy")
            return await client.lookup(name, "t", np.arange(len(rows)))

    assert (run(check()) == -rows).all()
    assert (np.load(tmp_path / "out.npy") == -rows).all()


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_call_cancelled_while_it_connects_leaves_no_socket(run):
    async def check(port):
        before = open_files()
        async with AsyncClient(f"http://127.0.0.1:{port}", retries=0) as client:
            for turns in range(20):
                call = asyncio.create_task(client.metrics())
                for _ in range(turns):
                    await asyncio.sleep(0)
                call.cancel()
                await asyncio.wait([call])
        await asyncio.sleep(0.05)
        assert open_files() <= before + 1  # libuv keeps a spare from its first use.

    gc.disable()
    try:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            run(check(listener.getsockname()[1]))
    finally:
        gc.enable()
