"""The kernel's own account of when the journal is synced, and of who writes to it."""

import re
import signal
import subprocess
from contextlib import contextmanager

from tests.durability.helpers import SGD, create, import_csv, restore, snapshot_versions, step
from tests.support.server import Server, wait_until

CALLS = "pwrite64,fsync,fdatasync,write,writev,sendto,sendmsg"


@contextmanager
def traced(server, calls, trace):
    command = ["strace", "-f", "-y", "-e", calls, "-o", trace, "-p", str(server.process.pid)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
        try:
            assert "attached" in strace.stderr.readline()
            yield
        finally:
            strace.send_signal(signal.SIGINT)


def test_every_reply_follows_a_sync_of_the_journal(tmp_path):
    trace = tmp_path / "trace"
    with Server(tmp_path / "data") as server, traced(server, CALLS, trace):
        create(server, "e", t={"dim": 1, "optimizer": SGD})
        for key in range(20):
            step(server, "e", [key], [[1]])
        import_csv(server, "e", "u", "1,2\n")
        restore(server, "old", "e", 5)
        server.call("PUT", "/v1/aliases/live", {"engine": "old"})

    # A version is noted in journal.head once it is committed, and then comes its reply.
    wrote, syncing, synced, replies = set(), set(), 0, 0
    for thread, call in re.findall(r"^(\d+) +(.*)$", trace.read_text(), re.MULTILINE):
        if re.match(r"pwrite64\(.*-wal>", call):
            wrote.add(thread)
        if re.match(r"f(data)?sync\(.*-wal>", call):
            syncing.add(thread)
        if thread in syncing and call.endswith("= 0"):
            syncing.remove(thread)
            wrote.discard(thread)
        elif noted := re.match(r'pwrite64\(.*journal\.head>, "(\d+)', call):
            assert thread not in wrote, "a commit was not synced"
            synced = int(noted[1])
        elif '"HTTP/1.1 2' in call:
            replies += 1
            assert replies == synced, "a reply went out before its commit"
    assert replies == 24


def test_one_connection_at_a_time_writes_or_checkpoints(tmp_path):
    """Before SQLite 3.51.3, a checkpoint beside a commit can corrupt the database."""
    trace, seen = tmp_path / "trace", set()

    def train():
        step(server, "e", [1], [[1]])
        seen.update(snapshot_versions(server, pinned=False))
        return len(seen) >= 10

    with Server(tmp_path / "data", "--snapshot-interval", 0.05) as server:
        create(server, "e", t={"dim": 1, "optimizer": SGD})
        with traced(server, "fcntl", trace):
            wait_until(train, "snapshots and their collection")

    # The write lock is byte 120 of the log's index, and the checkpoint's is byte 121.
    locks = r"^(\d+) +fcntl\(.*-shm>.*l_type=F_(WRLCK|UNLCK).*l_start=(12[01]), l_len=1\b"
    holders, taken = {}, set()
    for thread, kind, byte in re.findall(locks, trace.read_text(), re.MULTILINE):
        if kind == "UNLCK":
            holders.pop(byte, None)
        else:
            assert set(holders.values()) <= {thread}
            holders[byte] = thread
            taken.add((byte, thread))
    assert {byte for byte, _ in taken} == {"120", "121"}
    assert len({thread for _, thread in taken}) > 1
