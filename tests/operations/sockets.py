"""Callers on bare sockets, with or without TLS."""

import json
import socket
import ssl
from contextlib import ExitStack, contextmanager, suppress

from tests.operations.support import LOOKUP, connect, create
from tests.support.server import FRESH, Server

PROBE = b"GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n"


def post(body=LOOKUP, path="e/lookup", headers=""):
    body = json.dumps(body).encode()
    head = f"POST /v1/engines/{path} HTTP/1.1\r\nHost: localhost\r\n{headers}"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def with_file_limit(option):
    return ["sh", "-c", f'ulimit {option} && exec "$@"', "sh", *FRESH]


class SocketServer(Server):
    """Has the engine `e`. Its sockets stay open until `hang_up`."""

    def __init__(self, folder, certificate, *flags, **options):
        tls = ("--tls-cert", certificate) if certificate else ()
        super().__init__(folder / "data", *tls, *flags, **options)
        self._tls = certificate and ssl.create_default_context(cafile=certificate)
        self._sockets = ExitStack()

    def start(self):
        super().start(verify=self._tls or True)
        create(self, "e")
        return self

    def silent(self):
        """Has sent nothing, not even a TLS greeting."""
        return self._sockets.enter_context(connect(self))

    def caller(self, sent=b""):
        connection = self.silent()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_hostname="127.0.0.1")
            self._sockets.enter_context(connection)
        connection.sendall(sent)
        return connection

    def hang_up(self):
        self._sockets.close()

    def __exit__(self, *error):
        self.hang_up()
        super().__exit__(*error)
        assert "Traceback" not in self.log, self.log


def bytes_until_closed(connection):
    received = 0
    with suppress(ConnectionError):
        while chunk := connection.recv(1 << 20):
            received += len(chunk)
    return received


@contextmanager
def replies_on(connection):
    """Gives an iterator of (status, body), which loses nothing between pipelined replies."""

    def replies():
        while first := stream.readline():
            headers = dict(line.split(b": ", 1) for line in iter(stream.readline, b"\r\n"))
            yield int(first.split()[1]), stream.read(int(headers[b"content-length"]))

    with connection.makefile("rb") as stream:
        yield replies()
