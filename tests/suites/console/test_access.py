"""API keys, and proxies."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from tests.suites.console.chromium import SERVE
from tests.suites.console.console import create
from tests.support.server import Server

ROWS = {f"k{number}": [1, number, number % 3] for number in range(30)}
READ, ADMIN = "secret-read-é€", "secret-admin"


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    env = {"EMBED_READ_KEYS": READ, "EMBED_ADMIN_KEYS": ADMIN}
    running = Server(tmp_path_factory.mktemp("keyed") / "data", env=env, command=SERVE)
    running.start(headers={"authorization": f"Bearer {ADMIN}"})
    try:
        create(running, "private", ROWS)
        yield running
    finally:
        running.stop()


def test_it_asks_for_a_key_and_shows_what_its_scope_allows(console, keyed):
    def enter(key):
        expect(console["#api-key"]).to_be_focused()
        console["#api-key"].fill(key)
        console["#api-key"].press("Enter")

    console.foresee(401, 403)
    console.open(keyed, "private", key="k4")
    expect(console["#sign-in"]).to_contain_text("This server needs a key")
    enter("secret-wrong")
    expect(console["#sign-in"]).to_contain_text("does not know that key")

    enter(f" {READ} ")
    console.wait_for("k4")
    assert len(console.dots()) == 11
    expect(console["#projection"]).to_contain_text("needs the admin scope")
    expect(console["#stats"]).to_contain_text("From all 30 rows")

    console.press("Enter an admin key")
    enter(ADMIN)
    expect(console["circle[data-key]"]).to_have_count(30)
    console.page.reload()
    expect(console["circle[data-key]"]).to_have_count(30)

    urls = [console.page.url, *(request.url for request in console.requests)]
    assert "secret" not in str([urls, console.page.content(), console.page.context.storage_state()])
    console.press("Forget API key")
    expect(console["#sign-in"]).to_contain_text("This server needs a key")
    assert "private" not in console.page.content()
    assert console.page.evaluate("sessionStorage.length") == 0


@contextmanager
def proxy(server, *, passes_host):
    """Serves `server` under /embed."""

    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith("/embed/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            headers = [pair for pair in self.headers.items() if passes_host or pair[0] != "Host"]
            path = self.path.removeprefix("/embed")
            reply = http.request(self.command, path, content=body, headers=headers)
            self.send_response_only(reply.status_code)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            return self.wfile.write(reply.content)

        do_POST = do_GET

    with (
        httpx.Client(base_url=server.url, timeout=120, trust_env=False) as http,
        ThreadingHTTPServer(("127.0.0.1", 0), Forward) as listener,
    ):
        listener.socket.listen(64)
        threading.Thread(target=listener.serve_forever, args=[0.05]).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{listener.server_port}/embed")
        finally:
            listener.shutdown()


@pytest.mark.parametrize("path", ["/console", "/console/"])
def test_it_works_under_a_proxys_prefix_without_keys(console, server, path):
    create(server, "proxied", ROWS)
    with proxy(server, passes_host=True) as front:
        console.page.goto(f"{front.url}{path}#engine=proxied&table=t&key=k4")
        console.wait_for("k4")
        console.page.close()


def test_it_says_why_a_proxy_that_changes_the_host_is_refused(console, server):
    console.foresee(403)
    create(server, "proxied", ROWS)
    with proxy(server, passes_host=False) as front:
        console.open(front, "proxied", key="k4")
        expect(console["#neighbours"]).to_contain_text("Host header")
        console.page.close()
