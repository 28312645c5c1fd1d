"""The two ways to wait for libcurl, which has the sockets, TLS, proxies and HTTP."""

import asyncio
import ctypes
import os
import selectors
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from threading import Event
from typing import TypeVar
from weakref import WeakSet

import pycurl

from .endpoint import Endpoint
from .errors import ConnectionFailed, TimedOut
from .steps import Received, Request
from .transfer import Transfer

Multi = TypeVar("Multi", pycurl.CurlMulti, pycurl.AsyncCurlMulti)

_MOST_ASYNC_CALLS = 100
_SELECTABLE_FILES = 1024
_POLL_SECONDS = 0.001

_socket_owners: WeakSet[object] = WeakSet()


def _leave_sockets_to_parent() -> None:
    """Freeing them, even at exit, would end the parent's TLS sessions and read its replies."""
    for owner in _socket_owners:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_sockets_to_parent)


def _new(kind: type[Multi]) -> Multi:
    try:
        return kind()
    except pycurl.error:  # A multi opens files of its own, and pycurl does not say what failed.
        raise ConnectionFailed("libcurl could not start. Too many files may be open.") from None


class Connections:
    """`Client`'s: one for each call in progress. `deque` makes it safe for threads."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._idle: deque[_Connection] = deque()

    def exchange(self, request: Request, abandoned: Event | None = None) -> Received:
        connection = self._rested() or _Connection(self._endpoint)
        try:
            received = connection.exchange(request, abandoned)
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)
        return received

    def close(self) -> None:
        while connection := self._rested():
            connection.close()

    def _rested(self) -> "_Connection | None":
        with suppress(IndexError):
            while (connection := self._idle.pop()).pid != os.getpid():
                pass  # It is the parent's, and each would read the other's rows.
            return connection
        return None


class _Connection:
    """It runs libcurl a step at a time, since `Curl.perform` would not return for Ctrl-C."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._transfer, self.pid = Transfer(endpoint), os.getpid()
        self._multi = _new(pycurl.CurlMulti)
        self._multi.setopt(pycurl.M_MAXCONNECTS, 1)  # An upload's replaces the one that was kept.
        _socket_owners.add(self._multi)

    def exchange(self, request: Request, abandoned: Event | None) -> Received:
        transfer, multi = self._transfer, self._multi
        transfer.begin(request, abandoned)
        multi.add_handle(transfer.handle)
        while multi.perform()[1]:
            if abandoned and abandoned.is_set():
                raise asyncio.CancelledError
            transfer.feed_sink()
            if not self._wait():
                transfer.check_patience()
        for _, code, message in multi.info_read()[2]:
            raise transfer.failure(code, message)
        multi.remove_handle(transfer.handle)
        return transfer.end()

    def close(self) -> None:
        self._transfer.handle.close()
        self._multi.close()

    def _wait(self) -> bool:
        """Whether the socket became ready, before libcurl's next timer or the next tick."""
        transfer, due_ms = self._transfer, self._multi.timeout()
        seconds = transfer.tick if due_ms < 0 else min(transfer.tick, due_ms / 1000)
        socket = transfer.handle.getinfo(pycurl.ACTIVESOCKET)
        if 0 <= socket < _SELECTABLE_FILES:
            return self._multi.select(seconds) > 0
        # pycurl cannot watch a socket with a higher number, and one that connects may have such.
        if socket < 0:
            time.sleep(_POLL_SECONDS)
            return False
        with selectors.DefaultSelector() as selector:
            selector.register(socket, selectors.EVENT_READ)
            return bool(selector.select(seconds if transfer.is_sent else _POLL_SECONDS))


class AsyncConnections:
    """`AsyncClient`'s. Calls take turns: a program can have far more tasks than files."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._blocking = endpoint, Connections(endpoint)
        self._multi: pycurl.AsyncCurlMulti | None = None
        self._idle: list[Transfer] = []
        self._loop: asyncio.AbstractEventLoop | None = None
        self._turns = asyncio.Semaphore(_MOST_ASYNC_CALLS)
        self._calls, self._is_closed = 0, False

    async def exchange(self, request: Request) -> Received:
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._move_to(loop)
        await self._take_turn(request.timeout)
        self._calls += 1
        try:
            # Files block, and Windows's usual event loop cannot watch libcurl's sockets.
            if request.upload or request.sink or sys.platform == "win32":
                return await self._on_a_thread(request)
            return await self._on_the_loop(request)
        finally:
            self._calls -= 1
            self._turns.release()
            if self._is_closed:
                await self.aclose()

    async def aclose(self) -> None:
        """With calls in progress, the last one to end closes the connections."""
        self._is_closed = True
        self._blocking.close()
        if (multi := self._multi) and not self._calls:
            self._multi = None
            await multi.aclose()

    def _move_to(self, loop: asyncio.AbstractEventLoop) -> None:
        """pycurl's multi and a semaphore each serve only the loop that first used them."""
        if self._calls:
            raise RuntimeError(
                "This AsyncClient has calls in progress on another event loop. Make one for each."
            )
        # The old multi is left to the collector, since it may be a parent process's.
        self._loop, self._multi, self._turns = loop, None, asyncio.Semaphore(_MOST_ASYNC_CALLS)

    async def _take_turn(self, timeout: float | None) -> None:
        if not self._turns.locked():  # A timer would cost a twentieth of a small call.
            await self._turns.acquire()
            return
        try:
            async with asyncio.timeout(timeout):
                await self._turns.acquire()
        except TimeoutError:
            url = self._endpoint.url
            raise TimedOut(f"This client's other calls to {url} hold every connection.") from None

    async def _on_the_loop(self, request: Request) -> Received:
        if not self._multi:
            self._multi = _new(pycurl.AsyncCurlMulti)
            self._multi.setopt(pycurl.M_MAXCONNECTS, _MOST_ASYNC_CALLS)
            _socket_owners.add(self._multi)
        transfer = self._idle.pop() if self._idle else Transfer(self._endpoint)
        transfer.begin(request)
        done, loop = self._multi.add_handle(transfer.handle), asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def watch() -> None:
            nonlocal timer
            timer = loop.call_later(transfer.tick, watch)
            try:
                transfer.check_patience()
            except TimedOut as error:
                if not done.done():
                    done.set_exception(error)

        timer = loop.call_later(transfer.tick, watch)
        try:
            await done
        except pycurl.error as error:
            raise transfer.failure(*error.args) from None
        finally:
            timer.cancel()
        received = transfer.end()
        self._idle.append(transfer)
        return received

    async def _on_a_thread(self, request: Request) -> Received:
        """One of its own, since long imports could take all of the loop's."""
        thread, abandoned = ThreadPoolExecutor(1, "embedding-transfer"), Event()
        try:
            done = thread.submit(copy_context().run, self._blocking.exchange, request, abandoned)
            return await asyncio.wrap_future(done)
        finally:
            abandoned.set()
            thread.shutdown(wait=False)
