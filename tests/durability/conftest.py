import pytest

from tests.support.server import Server


@pytest.fixture(scope="module")
def node():
    """For stores in this process."""
    from tpu.node import Node, NodeOptions

    node = Node(NodeOptions(platform="cpu"))
    node.initialize()
    yield node
    node.stop_chip_heartbeats()
    node.close_host()


@pytest.fixture
def own(tmp_path):
    """A server that the test may kill."""
    with Server(tmp_path / "data") as running:
        yield running
