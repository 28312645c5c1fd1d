import re

import pytest

from app.api.application import build_routes
from app.api.auth import Guard
from app.api.routes import ROUTERS
from app.settings import Settings
from tests.operations.support import LOOKUP, create
from tests.support.server import Server
from tpu.errors import StartupError

SCOPES = ("read", "write", "admin")
KEYS = {scope: f"secret-{scope}-key" for scope in SCOPES}
OPEN = {"/livez", "/readyz", "/metrics", "/v2/health/live", "/v2/health/ready"}
PAGES = {"/openapi.json", "/docs", "/docs/oauth2-redirect", "/redoc"}
ROUTES = [
    (method.upper(), path)
    for path, operations in build_routes().openapi()["paths"].items()
    for method in operations
]


def needed_scope(method, path):
    """The rule as the docs state it. A new route is admin's unless it only describes."""
    if path.endswith("/update"):
        return "write"
    reads = path.endswith(("/lookup", "/search", "/score", "/infer"))
    return (
        "read"
        if reads or (method == "GET" and not path.endswith(("/export", "/keys")))
        else "admin"
    )


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    env = {f"EMBED_{scope.upper()}_KEYS": f"old-{scope}, {key},\n" for scope, key in KEYS.items()}
    with Server(tmp_path_factory.mktemp("keyed") / "data", "--access-log", env=env) as running:
        yield running


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_every_route_needs_its_scope(keyed, method, path):
    def status(headers):
        return keyed.http.request(method, re.sub(r"{\w+}", "9", path), headers=headers).status_code

    if path in OPEN:
        assert status({}) == 200
        return
    assert status({}) == status(bearer("wrong")) == 401
    needed = SCOPES.index(needed_scope(method, path))
    for granted, key in enumerate(KEYS.values()):
        answer = status(bearer(key))
        assert answer == 403 if granted < needed else answer not in (401, 403, 500)


def test_no_route_hides_from_that_walk():
    hidden = {r.path for router in ROUTERS for r in router.routes if not r.include_in_schema}
    assert hidden == {"/console", "/console/{name:path}"}
    direct = {route.path for route in build_routes().routes if hasattr(route, "endpoint")}
    assert direct - {path for _, path in ROUTES} <= PAGES


@pytest.mark.parametrize(
    ("header", "status"),
    [
        ("Bearer old-read", 200),
        (f"bearer  {KEYS['read']}", 200),
        (f"Bearer {KEYS['read'][:-1]}", 401),
        (f"Bearer {KEYS['read']}x", 401),
        (f"Bearer old-read, {KEYS['read']}", 401),
        (f"Basic {KEYS['read']}", 401),
        (KEYS["read"], 401),
        ("Bearer", 401),
        (b"Bearer \xff\xfe", 401),
    ],
)
def test_only_a_whole_bearer_key_passes(keyed, header, status):
    reply = keyed.http.get("/v1/engines", headers={"authorization": header})
    assert reply.status_code == status
    assert reply.headers.get("www-authenticate") == ("Bearer" if status == 401 else None)


def test_keys_reach_no_log_metric_or_error(keyed):
    replies = [
        keyed.http.delete(f"/v1/engines/absent?key={KEYS['admin']}", headers=bearer(key))
        for key in (*KEYS.values(), "secret-wrong")
    ]
    assert [reply.status_code for reply in replies] == [403, 403, 422, 401]
    shown = keyed.http.get("/metrics").text + keyed.log + "".join(r.text for r in replies)
    assert "/v1/engines/absent" in shown
    assert "secret-" not in shown


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "10.1.2.3", "embed.example"])
def test_listening_beyond_loopback_needs_keys_or_consent(host):
    for environment in ({}, {"EMBED_ADMIN_KEYS": " , "}):
        with pytest.raises(StartupError, match="--no-auth"):
            Guard.from_environment(environment, Settings(host=host))
    assert Guard.from_environment({}, Settings(host=host, no_auth=True))
    assert Guard.from_environment({"EMBED_READ_KEYS": "key"}, Settings(host=host))


@pytest.mark.parametrize(
    ("origin", "host", "status"),
    [
        ("http://other.example", "127.0.0.1:8080", 403),
        ("null", "127.0.0.1:8080", 403),
        ("http://localhost:3000", "localhost:8080", 403),
        ("http://rebound.example:8080", "rebound.example:8080", 403),
        ("http://localhost:8080", "localhost:8080", 200),
        ("http://[::1]:8080", "[::1]:8080", 200),
    ],
)
def test_only_its_own_page_may_call_a_keyless_server(server, origin, host, status):
    before = create(server, "pages")
    headers = {"origin": origin, "host": host, "content-type": "text/plain"}
    delete = {"delete": {"t": {"keys": [1]}}}
    server.call("POST", "/v1/engines/pages/lookup", LOOKUP, status, headers=headers)
    server.call("POST", "/v1/engines/pages/update", delete, status, headers=headers)
    assert (server.call("GET", "/v1/engines/pages")["version"] == before) == (status == 403)


def test_a_rebound_name_cannot_read_though_a_proxy_may(server):
    host = {"host": "rebound.example"}
    server.call("GET", "/v1/engines", status=403, headers=host | {"accept-language": "en"})
    server.call("GET", "/v1/engines", headers=host)


def test_a_bad_certificate_fails_the_start_clearly(tmp_path):
    (tmp_path / "tls.crt").write_text("not a certificate")
    refused = Server(tmp_path / "data", "--tls-cert", tmp_path / "tls.crt").spawn()
    assert refused.wait_exit() == 1
    assert "The TLS certificate and key cannot be loaded" in refused.log
