"""How the console's files are served. tests/suites/console uses them in a browser."""

import re
from urllib.parse import urljoin

import pytest

from tests.operations.support import metric
from tests.support.server import ROOT

FOLDER = ROOT / "app" / "console"
FILES = sorted(file.name for file in FOLDER.iterdir() if file.name != "index.html")
TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
LINK = re.compile(r'(?:href=|src=|from )"([^"#]+)"')


@pytest.mark.parametrize("page", ["/console", "/console/"])
def test_the_page_leads_to_every_file_and_keeps_a_proxys_prefix(server, page):
    reached, waiting = set(), {f"/prefix{page}"}
    while waiting:
        reached.add(path := waiting.pop())
        assert path.startswith("/prefix/console")
        reply = server.http.get(path.removeprefix("/prefix"))
        assert reply.status_code == 200, path
        waiting |= {urljoin(path, link) for link in LINK.findall(reply.text)} - reached
    assert reached == {f"/prefix{page}", *(f"/prefix/console/{name}" for name in FILES)}


@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_every_file_has_its_type_and_the_strict_policy(server, method):
    paths = {f"/console/{name}": TYPES[name.rpartition(".")[2]] for name in FILES}
    for path, media_type in (paths | {"/console": "text/html", "/console/": "text/html"}).items():
        headers = server.http.request(method, path).raise_for_status().headers
        assert headers["content-type"].partition(";")[0] == media_type
        assert headers["x-content-type-options"] == "nosniff"
        assert headers["cache-control"] == "no-store"
        policy = dict(rule.split(" ", 1) for rule in headers["content-security-policy"].split("; "))
        assert policy.pop("require-trusted-types-for") == "'script'"
        assert set(policy.values()) == {"'none'", "'self'"}
        closed = {name for name, sources in policy.items() if sources == "'none'"}
        assert closed >= {"default-src", "base-uri", "form-action", "frame-ancestors"}


def test_no_file_names_another_site():
    texts = [file.read_text("utf-8") for file in FOLDER.iterdir()]
    urls = {url for text in texts for url in re.findall(r"\w+://[^\s\"']+", text)}
    assert urls == {"http://www.w3.org/2000/svg"}  # A namespace's name, which nothing fetches.


def test_the_files_pass_no_guard(server):
    """So the page can load, and then say why the server refuses it."""
    headers = {"host": "named.example", "accept-language": "en"}
    server.call("GET", "/v1/engines", status=403, headers=headers)
    assert server.http.get("/console", headers=headers).status_code == 200


@pytest.mark.parametrize("name", ["absent.js", "%2e%2e/settings.py", "main.js/", "%00"])
def test_nothing_else_is_served(server, name):
    assert server.call("GET", f"/console/{name}", status=404)["error"]["code"] == "route_not_found"


def test_it_is_read_only(server):
    assert server.http.post("/console").headers["allow"] == "GET, HEAD"


def test_all_files_count_as_one_route(server):
    before = metric(server, "embed_requests_total", route="/console/{name:path}")
    for name in ("main.js", "absent.js"):
        server.http.get(f"/console/{name}")
    assert metric(server, "embed_requests_total", route="/console/{name:path}") == before + 2
