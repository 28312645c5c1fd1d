"""More small host lookups than one core can answer."""

import json
import selectors
import signal
from collections import Counter
from pathlib import Path

import pytest

from tests.operations.sockets import PROBE, SocketServer, post
from tests.operations.support import metric, reply_on
from tests.support.server import wait_until

MOST = 8
# It costs the server far more than it costs the caller, so that one thread can overload it.
COSTLY = {"features": {"t": {"keys": [1] * 20_000, "lengths": [20_000]}}}
# The shortcut declines a head this long.
HEADERS = {"shortcut": "", "asgi": f"Padding: {'x' * 5000}\r\n"}


@pytest.fixture(scope="module")
def narrow_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("narrow")
    with SocketServer(folder, None, "--max-queued-requests", MOST) as server:
        yield server


@pytest.fixture
def narrow(narrow_server):
    yield narrow_server
    narrow_server.hang_up()


def refusals(server):
    return metric(server, "embed_requests_total", route="/v1/engines/{engine}/lookup", status="429")


def flood(server, requests, until):
    """Each connection repeats its request as soon as it is answered. Counts (request, status)."""
    seen = Counter()
    with selectors.DefaultSelector() as selector:
        for request in requests:
            selector.register(server.caller(request), selectors.EVENT_READ, request)
        while selector.get_map():
            for key, _ in selector.select():
                reply = reply_on(key.fileobj)
                seen[key.data, reply.status] += 1
                if reply.status == 429:
                    assert reply.headers["retry-after"] == "1"
                    assert reply.headers["x-request-id"]
                    assert json.loads(reply.body)["error"]["code"] == "queue_full"
                if until(seen):
                    selector.unregister(key.fileobj)
                else:
                    key.fileobj.sendall(key.data)
    return seen


@pytest.mark.parametrize("way", HEADERS)
def test_overload_sheds_lookups_and_nothing_else(narrow, way):
    lookup, before = post(COSTLY, headers=HEADERS[way]), refusals(narrow)
    other = PROBE.replace(b"/readyz", b"/v1/engines")
    requests = [lookup] * 8 * MOST + [PROBE, other]
    seen = flood(narrow, requests, lambda seen: seen[lookup, 429] > 500 or seen.total() > 20_000)
    assert set(seen) == {(lookup, 200), (lookup, 429), (PROBE, 200), (other, 200)}
    assert refusals(narrow) - before == seen[lookup, 429]
    assert reply_on(narrow.caller(lookup)).status == 200


@pytest.mark.parametrize("way", HEADERS)
def test_as_many_callers_as_the_queue_has_places_are_never_shed(narrow, way):
    for _ in range(4 * MOST):
        narrow.silent()
    lookup = post(COSTLY, headers=HEADERS[way])
    assert set(flood(narrow, [lookup] * MOST, lambda seen: seen.total() > 500)) == {(lookup, 200)}


def test_what_piles_up_in_a_pause_is_served(narrow):
    callers = [narrow.caller(PROBE) for _ in range(8 * MOST)]
    assert {reply_on(connection).status for connection in callers} == {200}
    for _ in range(3):
        narrow.call("GET", "/livez")
        narrow.process.send_signal(signal.SIGSTOP)
        try:
            status = Path(f"/proc/{narrow.process.pid}/status")
            wait_until(lambda status=status: "(stopped)" in status.read_text(), "the pause")
            for connection in callers:
                connection.sendall(post())
        finally:
            narrow.process.send_signal(signal.SIGCONT)
        assert {reply_on(connection).status for connection in callers} == {200}
