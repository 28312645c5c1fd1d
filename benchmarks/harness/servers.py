"""Our server and Redis on one core, the load on the other, and what they cost."""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from tests.support.relay import free_port
from tests.support.server import FRESH, ROOT, Server, wait_until

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE = CORES[0], CORES[-1]
BASELINE = os.environ.get("BASELINE", "68e642b")
"""A commit of ours to run beside this one, since ratios to Redis depend on the CPU."""
MESSAGEPACK = {"Content-Type": "application/msgpack"}


def on_core(core, *command):
    return ["taskset", "--cpu-list", str(core), *map(str, command)]


@contextmanager
def on_load_core():
    os.sched_setaffinity(0, {LOAD_CORE})
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES)


@contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory(prefix="embed-bench-") as folder:
        yield Path(folder)


@cache
def checked_out(commit):
    """Its folder. It runs on today's dependencies."""
    folder = ROOT / "build" / f"commit-{commit}"
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


@contextmanager
def embed_server(*flags, pinned=True, env=None, commit=None, command=FRESH):
    cores = SERVER_CORE if pinned else ",".join(map(str, CORES))
    command = on_core(cores, "env", "-C", checked_out(commit) if commit else ROOT, *command)
    with (
        scratch_folder() as folder,
        Server(folder / "data", *flags, env=env, command=command) as server,
    ):
        yield server


@contextmanager
def listening(command, port):
    """A program that will listen on `port`."""

    def accepts():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(accepts, command)
            process.port = port
            yield process
        finally:
            process.kill()


@contextmanager
def redis_server(*options):
    """Gives the process, with its `port`."""
    with scratch_folder() as folder:
        port = free_port()
        own = ["--bind", "127.0.0.1", "--port", port, "--dir", folder, "--save", ""]
        with listening(on_core(SERVER_CORE, "redis-server", *own, *options), port) as process:
            yield process


def resp(*words):
    """One Redis command."""
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in words)


def load_redis(port, names, rows):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        for first in range(0, len(names), 10_000):
            pairs = zip(names[first : first + 10_000], rows[first : first + 10_000], strict=True)
            connection.sendall(resp(b"MSET", *(w for n, row in pairs for w in (n, row.tobytes()))))
            assert connection.recv(16) == b"+OK\r\n"


def packed(keys):
    return keys.tobytes() if isinstance(keys, np.ndarray) else keys


def upsert_body(table, keys, rows):
    upsert = {table: {"keys": packed(keys), "values": rows.tobytes()}}
    return msgspec.msgpack.encode({"upsert": upsert})


def lookup_body(table, keys):
    return msgspec.msgpack.encode({"features": {table: {"keys": packed(keys)}}})


def load_table(server, engine, table, keys, rows, **spec):
    server.http.put(f"/v1/engines/{engine}", json={"tables": {}})
    server.call("PUT", f"/v1/engines/{engine}/tables/{table}", {"dim": rows.shape[1], **spec})
    for first in range(0, len(keys), 50_000):
        body = upsert_body(table, keys[first : first + 50_000], rows[first : first + 50_000])
        reply = server.http.post(f"/v1/engines/{engine}/update", content=body, headers=MESSAGEPACK)
        reply.raise_for_status()


def unpin(pid):
    for thread in Path(f"/proc/{pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), CORES)


def huge_page_bytes(pid):
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return 1024 * int(rollup.partition("AnonHugePages:")[2].split()[0])


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def reset_peak_memory(pid):
    """The peak is the field `VmHWM`."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def settle(*pids):
    """Waits out the snapshots and collection that writing sets off, up to two seconds after it."""
    quiet = 0
    while quiet < 5:
        before = sum(map(cpu_seconds, pids))
        time.sleep(0.5)
        quiet = quiet + 1 if sum(map(cpu_seconds, pids)) - before < 0.025 else 0
    os.sync()
