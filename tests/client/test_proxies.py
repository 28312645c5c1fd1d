"""Every kind of call takes the same way to the server."""

import io
import os

import pytest

from tests.support.proxy import Proxy


@pytest.fixture
def proxy(monkeypatch):
    """The environment names it, and no other."""
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    with Proxy() as running:
        monkeypatch.setenv("http_proxy", running.url)
        yield running


@pytest.fixture
def host(server):
    """A name like any other to the client, which libcurl takes for loopback with no DNS."""
    return f"embed.localhost:{server.port}"


def test_every_kind_of_call_goes_through_the_environments_proxy(
    connect, proxy, host, name, tmp_path
):
    client = connect(f"http://{host}", retries=0)
    assert client.ready()
    client.import_table(name, "t", io.BytesIO(b"1,1,2\n"), format="csv", placement="host")
    delta = {"file": io.BytesIO(b"2,3,4\n"), "format": "csv"}
    client.import_tables(name, {"t": delta}, mode="upsert")
    client.upsert(name, "t", [3], [[5, 6]])
    assert client.lookup(name, "t", [1, 2, 3]).tolist() == [[1, 2], [3, 4], [5, 6]]
    assert client.export_table(name, "t", tmp_path / "out.vec").bytes
    assert sorted(client.keys(name, "t").keys) == [1, 2, 3]
    client.delete_engine(name)

    engine = f"{host}/v1/engines/{name}"
    assert [line.partition("?")[0] for line in proxy.asked] == [
        f"GET {host}/readyz",
        f"POST {engine}/tables/t/import",
        f"POST {engine}/import",
        f"POST {engine}/update",
        f"POST {engine}/lookup",
        f"GET {engine}/tables/t/export",
        f"GET {engine}/tables/t/keys",
        f"DELETE {engine}",
    ]


def test_which_calls_pass_by_the_proxy(connect, server, proxy, host, monkeypatch):
    assert connect(server.url).ready()
    assert connect(f"http://{host}", proxy="").ready()
    monkeypatch.setenv("no_proxy", "embed.localhost,127.0.0.1")
    assert connect(f"http://{host}").ready()
    assert not proxy.asked

    assert connect(server.url, proxy=proxy.url).ready()
    assert proxy.asked == [f"GET 127.0.0.1:{server.port}/readyz"]


@pytest.mark.parametrize("url", ["http://me:secret/@127.0.0.1:1", "htp://me:secret@127.0.0.1:1"])
def test_a_bad_proxy_is_refused_without_showing_its_password(connect, server, url):
    with pytest.raises(ValueError, match="proxy's URL") as refused:
        connect(server.url, proxy=url).node()
    assert "secret" not in str(refused.value)
