"""However a lookup arrives, the shortcut and ASGI give the same reply and count the same."""

import json
import random
from contextlib import suppress

import msgpack
import pytest

from tests.operations.sockets import SocketServer, post
from tests.operations.support import metric

# The shortcut declines a head this long.
THROUGH_ASGI = b"Padding: %b\r\n" % (b"x" * 5000)
PATHS = [b"e/lookup"] * 12 + [b"none/lookup", b"e/lookup?a=1", b"%65/lookup", b"e/lookup/"]
HEADERS = [b""] * 8 + [
    b"Accept: application/msgpack\r\n",
    b"ACCEPT: application/json \t\r\n",
    b"Content-Encoding: gzip\r\n",
    b"Content-Encoding: identity\r\n",
    b"Origin: http://elsewhere.example\r\n",
    b"Connection: keep-alive\r\n",
    b"Connection: Upgrade\r\nUpgrade: h2c\r\n",
]
FEATURES = [{"keys": [1]}, {"keys": [3, 9, 0]}, {"keys": [], "lengths": [0]}] * 3 + [
    {"keys": [1, 2, 7], "lengths": [1, 2], "combiner": "mean"},
    {"keys": [1, 2], "lengths": [2], "weights": [0.5, 2]},
    {"keys": [7], "on_missing": "error"},
    {"keys": [1], "lengths": [2]},
    {"keys": ["x"]},
    {"keys": [1] * 21},
    {"keys": [1], "table": "none"},
]
# Each of these ends its connection.
LAST = [
    (b"HTTP/1.1", b"HTTP/1.0"),
    (b"HTTP/1.1\r\n", b"HTTP/1.0\r\nConnection: keep-alive\r\n"),
    (b"HTTP/1.1\r\n", b"HTTP/1.1\r\nConnection: close\r\n"),
    (b"HTTP/1.1\r\n", b"HTTP/1.1\r\nContent-Length: 1\r\n"),
    (b"HTTP/1.1\r\n", b"HTTP/1.1\r\nTransfer-Encoding: chunked\r\n"),
    (b"HTTP/1.1\r\n", b"HTTP/1.1\n"),
    (b"HTTP/1.1", b"HTTP/1.2"),
    (b"Length: ", b"Length: -"),
    (b"Host:", b"Host :"),
    (b"Host: ", b"Host: \0"),
    (b"POST", b"post"),
]


@pytest.fixture(scope="module")
def served(tmp_path_factory, certificate):
    with SocketServer(tmp_path_factory.mktemp("both"), certificate, "--max-keys", 20) as running:
        yield running


def random_request(chance, may_chunk=True):
    """With a place for one more header."""
    lookup = {"features": {"t": chance.choice(FEATURES)}}
    lookup |= chance.choice([{}, {}, {"min_version": 2}, {"dtype": "float16"}])
    headers, body = chance.choice(HEADERS), json.dumps(lookup).encode()
    if chance.random() < 0.5:
        headers, body = headers + b"Content-Type: application/msgpack\r\n", msgpack.packb(lookup)
    body = body if chance.random() < 0.9 else body[: chance.randrange(len(body))]
    if may_chunk and chance.random() < 0.15:
        chunks = filter(None, (body[:9], body[9:]))
        headers += b"Transfer-Encoding: chunked\r\n"
        body = b"".join(b"%x\r\n%b\r\n" % (len(one), one) for one in chunks) + b"0\r\n\r\n"
    else:
        headers += b"Content-Length: %d\r\n" % len(body)
    first = b"%b /v1/engines/%b HTTP/1.1\r\n" % (
        chance.choice([b"POST"] * 20 + [b"PUT"]),
        chance.choice(PATHS),
    )
    named = b"Host: 127.0.0.1\r\nX-Request-Id: %d\r\n" % chance.randrange(3)
    return first + named + headers, b"\r\n" + body


def read_reply(stream):
    status = stream.readline()
    headers = dict(line.split(b": ", 1) for line in iter(stream.readline, b"\r\n"))
    for varying in (b"date", b"server-timing"):
        headers[varying] = varying in headers
    return status, headers, stream.read(int(headers[b"content-length"]))


def counts(server):
    route = "/v1/engines/{engine}/lookup"
    return [
        *(metric(server, f"embed_{name}_keys_total") for name in ("lookup", "missing")),
        *(
            metric(server, "embed_requests_total", route=route, status=status)
            for status in ("200", "400", "403", "404", "413", "415", "422")
        ),
    ]


def converse(server, pipelines, last, extra, chance):
    """Gives the replies, and what the server counted."""
    before, replies, connection = counts(server), [], server.caller()
    with connection.makefile("rb") as stream:
        for requests in pipelines:
            sent = b"".join(head + extra + rest for head, rest in requests)
            cuts = sorted(chance.choices(range(len(sent)), k=chance.choice([0, 1, 1, 5])))
            for start, end in zip([0, *cuts], [*cuts, len(sent)], strict=True):
                connection.sendall(sent[start:end])
                # The server has read that piece by the time it answers another connection.
                server.http.get("/livez")
            replies += [read_reply(stream) for _ in requests]
        connection.sendall(last[0] + extra + last[1])
        replies.append(read_reply(stream))
        with suppress(ConnectionResetError):
            assert not stream.read()
    return replies, [after - first for first, after in zip(before, counts(server), strict=True)]


@pytest.mark.parametrize("seed", range(len(LAST)))
def test_pipelined_split_chunked_and_malformed(served, seed):
    chance = random.Random(seed)
    sizes = chance.choices([1, 1, 1, 3, 25], k=25)
    pipelines = [[random_request(chance) for _ in range(size)] for size in sizes]
    head, rest = random_request(chance, may_chunk=False)
    last = head.replace(b"PUT", b"POST").replace(*LAST[seed], 1), rest
    plain, padded = (converse(served, pipelines, last, h, chance) for h in (b"", THROUGH_ASGI))
    assert plain == padded
    assert plain[1][2] > 10


def test_a_lookup_cut_at_every_byte(served):
    head, body = post(headers="X-Request-Id: same\r\n").split(b"\r\n\r\n")
    head, rest, connection = head + b"\r\n", b"\r\n" + body, served.caller()
    with connection.makefile("rb") as stream:
        connection.sendall(head + THROUGH_ASGI + rest)
        expected, sent = read_reply(stream), head + rest
        assert b"200" in expected[0]
        for cut in range(1, len(sent)):
            connection.sendall(sent[:cut])
            served.http.get("/livez")
            connection.sendall(sent[cut:])
            assert read_reply(stream) == expected
