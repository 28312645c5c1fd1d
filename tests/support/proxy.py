"""An HTTP proxy on loopback. Whatever host it is asked for, it goes to that port of 127.0.0.1."""

import re
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

_REQUEST_LINE = re.compile(rb"^([A-Z]+) (http://)?([\w.]+:(\d+))(\S*) HTTP/1.1\r\n")


class Proxy(ThreadingTCPServer):
    """`asked` has the verb and the target of each request, as in `GET host:1/readyz`."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.asked = f"http://127.0.0.1:{self.server_address[1]}", []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseRequestHandler):
    def handle(self):
        line = _REQUEST_LINE.match(self.request.recv(1 << 16, socket.MSG_PEEK))
        with socket.create_connection(("127.0.0.1", int(line[4]))) as target:
            for end in (self.request, target):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=_pass, args=(target, self.request), daemon=True)
            replies.start()
            _pass(self.request, target, self._forwarded)
            replies.join()

    def _forwarded(self, data):
        """A client waits for each reply, so a request starts what one read gives."""
        if not (line := _REQUEST_LINE.match(data)):
            return data
        self.server.asked.append((b"%b %b%b" % line.group(1, 3, 5)).decode())
        if line[1] == b"CONNECT":
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            return b""
        return data.replace(line[2] + line[3], b"", 1)


def _pass(source, sink, change=lambda data: data):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(change(data))
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
