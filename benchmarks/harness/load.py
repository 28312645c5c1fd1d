"""Load generators. Requests are made beforehand, and replies are counted, never parsed."""

import select
import socket
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness.servers import LOAD_CORE, on_core, on_load_core

_SCRIPT = Path(__file__).with_name("replay.lua")


class Load(NamedTuple):
    rate: float
    """Successful requests a second."""
    refused: int
    p50_ms: float
    p99_ms: float
    latencies_ms: Sequence[float] = ()


def http_request(path, body, content_type="application/msgpack", key=None):
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: {content_type}\r\n"
    head += f"Authorization: Bearer {key}\r\n" if key else ""
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def wrk(port, requests, seconds=1, connections=16, *, may_refuse=False):
    with tempfile.NamedTemporaryFile() as file:
        file.writelines(b"%010d%b" % (len(request), request) for request in requests)
        file.flush()
        flags = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"-s{_SCRIPT}"]
        command = on_core(LOAD_CORE, "wrk", *flags, f"http://127.0.0.1:{port}", "--", file.name)
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    total, refused, failed, microseconds, p50, p99 = map(int, output.partition("RESULT")[2].split())
    assert not failed and (may_refuse or not refused), output
    return Load((total - refused) * 1e6 / microseconds, refused, p50 / 1000, p99 / 1000)


class Connection:
    """One request at a time. A reply's size is given, or read from its `content-length`."""

    def __init__(self, port, buffer):
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._buffer = buffer

    def send(self, request, reply_bytes, due):
        self._left, self.due = reply_bytes, due
        self.socket.sendall(request)

    def receive(self):
        """True once the reply is whole."""
        received = self.socket.recv_into(self._buffer)
        assert received, "the server closed the connection"
        if self._left is None:
            head = self._buffer[: self._buffer.index(b"\r\n\r\n") + 4]
            assert head.startswith(b"HTTP/1.1 200"), self._buffer[:received]
            self._left = len(head) + int(head.partition(b"\ncontent-length:")[2].split()[0])
        self._left -= received
        assert self._left >= 0, "the reply is longer than expected"
        return not self._left

    def call(self, request):
        """Sends an HTTP request, and gives the seconds until its reply is whole."""
        self.send(request, None, time.perf_counter())
        while not self.receive():
            pass
        return time.perf_counter() - self.due


def replay(port, requests, seconds=1, connections=16, rate=None):
    """For Redis, or a fixed arrival rate. `requests` are (bytes, reply size or None for HTTP).

    With `rate`, latency counts from when a request was due, so that a stall is counted in full.
    """
    with ExitStack() as opened, on_load_core():
        buffer, poller = bytearray(1 << 20), opened.enter_context(select.epoll())
        idle = deque(Connection(port, buffer) for _ in range(connections))
        by_descriptor = {opened.enter_context(c.socket).fileno(): c for c in idle}
        for descriptor in by_descriptor:
            poller.register(descriptor, select.EPOLLIN)
        began, sent, latencies = time.perf_counter(), 0, []
        while True:
            now = time.perf_counter()
            due = began + sent / rate if rate else now
            if due >= began + seconds and len(latencies) == sent:
                break
            sending = idle and due < began + seconds
            if sending and due <= now:
                idle.pop().send(*requests[sent % len(requests)], due)
                sent += 1
                continue
            # `select` can wait for less than a millisecond, and epoll cannot.
            if sending and not select.select([poller], [], [], due - now)[0]:
                continue
            for descriptor, _ in poller.poll(1):
                connection = by_descriptor[descriptor]
                if connection.receive():
                    latencies.append(1000 * (time.perf_counter() - connection.due))
                    idle.append(connection)
        latencies.sort()
        p50, p99 = (latencies[int(share * len(latencies))] for share in (0.5, 0.99))
        return Load(sent / (time.perf_counter() - began), 0, p50, p99, latencies)


def mget_reply_bytes(keys, row_bytes):
    return len(b"*%d\r\n" % keys) + keys * (len(b"$%d\r\n" % row_bytes) + row_bytes + 2)
