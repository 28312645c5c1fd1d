"""A server that is empty, busy, changing, stopping or starting."""

import os
import signal

import pytest
from playwright.sync_api import expect

from tests.suites.console.chromium import SERVE
from tests.suites.console.console import create
from tests.support.server import Server

ROWS = {"a": [1, 0], "b": [1, 1], "c": [0, 1]}
BUSY = {"error": {"code": "queue_full", "message": "The queue is full."}}


def test_it_follows_a_server_from_empty_through_a_restart(console, tmp_path):
    console.foresee(503, "ERR_CONNECTION", "ERR_EMPTY_RESPONSE")
    server = Server(tmp_path / "data", "--drain-seconds", 600, command=SERVE).start()
    try:
        console.open(server)
        expect(console["#no-table"]).to_contain_text(f"words/glove --url {server.url}")
        create(server, "first", ROWS)
        expect(console["h1"]).to_have_text("first / t")  # With no click.
        console.look_up("a")
        console.wait_for("a")
        server.call("POST", "/v1/snapshots")

        server.process.send_signal(signal.SIGTERM)
        console.page.reload()
        expect(console["#state"]).to_have_text("draining")
        console.wait_for("a")

        server.kill()
        console.look_up("b")
        expect(console["#neighbours"]).to_contain_text("Check that it is running")
        console.press("Refresh")
        expect(console["#state"]).to_have_text("unreachable")

        (part,) = server.data_dir.glob("snapshots/*/*.safetensors")
        contents = part.read_bytes()
        part.unlink()
        os.mkfifo(part)  # Recovery waits here for as long as the test likes.
        server.spawn().wait_listening()
        console.page.reload()
        expect(console["#state"]).to_have_text("starting")
        expect(console["#trouble"]).to_contain_text("The server is starting")
        part.write_bytes(contents)
        console.wait_for("b")
        expect(console["#trouble"]).to_be_empty()
        console.page.close()
    finally:
        server.kill()


def test_a_table_that_is_dropped_meanwhile(console, server):
    console.foresee(404)
    create(server, "dropped", ROWS)
    console.open(server, "dropped", key="a")
    console.wait_for("a")
    server.call("DELETE", "/v1/engines/dropped/tables/t")
    console.page.evaluate("location.hash = 'engine=dropped&table=t&key=b'")
    expect(console["#no-table"]).to_contain_text("There is no table dropped/t")
    expect(console["#table"]).to_be_hidden()


def test_the_sample_is_read_again_after_a_write(console, server):
    create(server, "moving", {f"k{number}": [1, number] for number in range(20)})
    console.open(server, "moving", key="k0")
    console.wait_for("k0")
    server.call("POST", "/v1/engines/moving/update", {"delete": {"t": {"keys": ["k19"]}}})
    console.look_up("k1")
    console.wait_for("k1")
    assert len(console.dots()) == 19


@pytest.mark.parametrize(
    ("path", "panel", "reply", "shown"),
    [
        ("**/search", "#neighbours", {"status": 429, "json": BUSY}, "The server is busy"),
        ("**/keys?*", "#projection", {"status": 429, "json": BUSY}, "No sample"),
        ("**/stats?*", "#stats", {"status": 502, "body": "<h1>Bad</h1>"}, "A proxy answered 502"),
    ],
)
def test_a_refused_request_can_be_tried_again(console, server, path, panel, reply, shown):
    console.foresee(reply["status"])
    create(server, "busy", ROWS)
    console.page.route(path, lambda route: route.fulfill(**reply), times=1)
    console.open(server, "busy", key="a")
    expect(console[panel]).to_contain_text(shown)
    expect(console["#row pre"]).to_have_text("[1, 0]")
    console.press("Try again")
    expect(console[panel]).not_to_contain_text(shown)
    console.wait_for("a")
