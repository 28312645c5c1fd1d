import pytest
from playwright.sync_api import expect

from tests.suites.console.chromium import SERVE, chromium
from tests.suites.console.console import PATIENCE_MS, Console
from tests.support.server import Server

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Without keys, on two chips."""
    with Server(tmp_path_factory.mktemp("open") / "data", devices=2, command=SERVE) as running:
        yield running


@pytest.fixture(scope="session")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def console(browser):
    """Any test fails on a script's error, a breach of the policy, or a request not foreseen."""
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(PATIENCE_MS)
        console = Console(context.new_page())
        yield console
        assert console.complaints() == []
