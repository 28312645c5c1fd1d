"""Runs `tpu-embed` in a process forked from one that has already imported it.

Importing JAX, Numba and FastAPI takes seconds, and the tests start hundreds of servers.
"""

import asyncio
import multiprocessing
import os
import signal
import threading
from contextlib import contextmanager
from types import SimpleNamespace

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["app.cli", "app.server", __name__])


class ForkedCommand:
    """Answers as `subprocess.Popen` does."""

    def __init__(self, arguments, env, log_path, brisk):
        work = arguments, env, log_path, brisk
        self._process = _CONTEXT.Process(target=_run, args=work, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.poll() is not None, "the process did not exit"
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()


def _run(arguments, env, log_path, brisk):
    import jax

    from app.cli import main

    log = os.open(log_path, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.environ.clear()
    os.environ.update(env)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # JAX read its environment when it was imported.
    jax.config.update("jax_platforms", env["JAX_PLATFORMS"])
    jax.config.update("jax_num_cpu_devices", int(env["JAX_NUM_CPU_DEVICES"]))
    _forbid_nested_reads()
    _shorten_uvicorns_ticks()
    if brisk:
        _shorten_idle_pauses()
    main(arguments, prog_name="tpu-embed")


def _shorten_uvicorns_ticks():
    """It sleeps 0.1 s between looks for a signal, and again as it stops."""
    import uvicorn.server

    def sleep(seconds):
        return asyncio.sleep(seconds / 5)

    uvicorn.server.asyncio = SimpleNamespace(**vars(asyncio) | {"sleep": sleep})


def _shorten_idle_pauses():
    from app.store.snapshots import upkeep
    from app.store.writing import writer

    writer.POLL_SECONDS /= 10
    upkeep._MOST_PAUSE_SECONDS /= 10


def _forbid_nested_reads():
    """A nested read deadlocks only when a writer comes between the two. Here it always fails."""
    from tpu.runtime.rwlock import ReadWriteLock

    reading, holds = ReadWriteLock.reading, set()

    @contextmanager
    def reading_once(lock):
        hold = lock, threading.get_ident()
        assert hold not in holds, "this thread already reads under this lock"
        holds.add(hold)
        try:
            with reading(lock):
                yield
        finally:
            holds.remove(hold)

    ReadWriteLock.reading = reading_once
