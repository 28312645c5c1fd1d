"""Long work happens once, though its first reply is lost on the way to the client."""

import gzip
import io

import pytest

from tests.support.relay import Relay, lose_reply
from tests.support.server import Server, wait_until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("lost")
    (root / "rows.csv.gz").write_bytes(gzip.compress(b"1,1,2\n"))
    with Server(root / "data", "--import-root", root) as running:
        yield running


@pytest.fixture(params=["waiting", "started"])
def losing(request, server, connect):
    """Calls a method, or its `start_` twin. `meanwhile` runs between the loss and the retry."""

    def call(method, twin, *arguments, meanwhile=lambda: None, **options):
        def lose(link):
            lose_reply(link)
            retried.append(relay.on_next(b"POST /v1/", lambda _: meanwhile()))

        with Relay(server.port) as relay:
            client, retried = connect(f"http://127.0.0.1:{relay.port}"), []
            relay.on_next(b"POST /v1/", lose)
            if request.param == "waiting":
                result = getattr(client, method)(*arguments, **options)
            else:
                result = client.wait(getattr(client, twin)(*arguments, **options))
        assert retried[0].is_set()
        return result

    return call


def reaches(server, version):
    wait_until(lambda: server.call("GET", "/v1/node")["version"] >= version, "the first attempt")


@pytest.mark.parametrize("mode", [None, "replace", "upsert"])
@pytest.mark.parametrize("sent", ["file", "source"])
def test_an_import_does_not_undo_a_later_write(server, losing, name, mode, sent):
    path = f"/v1/engines/{name}"
    before = server.call("PUT", path, {"tables": {"t": {"dim": 2}}})["version"]

    def overwrite():
        reaches(server, before + 1)
        server.call("POST", f"{path}/update", {"upsert": {"t": {"keys": [1], "values": [[9, 9]]}}})

    file = {"file": io.BytesIO(b"1,1,2\n"), "format": "csv"}
    what = file if sent == "file" else {"source": "rows.csv.gz"}
    done = losing("import_table", "start_import", name, "t", mode=mode, meanwhile=overwrite, **what)
    found = server.call("POST", f"{path}/lookup", {"features": {"t": {"keys": [1]}}})
    assert (done.version, found["version"]) == (before + 1, before + 2)
    assert found["features"]["t"]["values"] == [[9, 9]]


def test_a_restore_does_not_clash_with_itself(server, losing, name):
    before = server.call("PUT", f"/v1/engines/{name}", {"tables": {"t": {"dim": 2}}})["version"]
    done = losing("restore", "start_restore", f"{name}-old", engine=name, version=before)
    assert done.version == server.call("GET", "/v1/node")["version"] == before + 1


def test_a_snapshot_is_not_taken_again_at_a_later_version(server, losing, name):
    before = server.call("PUT", f"/v1/engines/{name}", {"tables": {}})["version"]

    def pinned_since():
        listed = server.call("GET", "/v1/snapshots")["snapshots"]
        return [one["version"] for one in listed if one["pinned"] and one["version"] >= before]

    def move_on():
        wait_until(pinned_since, "the first attempt")
        server.call("DELETE", f"/v1/engines/{name}")

    done = losing("take_snapshot", "start_snapshot", meanwhile=move_on)
    assert [done.version] == pinned_since() == [before]
