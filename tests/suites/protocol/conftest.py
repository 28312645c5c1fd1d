import pytest

from tests.support.server import ROOT, Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """With the engine of the OpenAPI page's examples, and the key `key`."""
    running = Server(
        tmp_path_factory.mktemp("protocol") / "data",
        *("--memory-limit", "64MiB"),
        env={"EMBED_ADMIN_KEYS": "key"},
        command=[ROOT / ".venv" / "bin" / "python", "-m", "app"],
    ).start(headers={"authorization": "Bearer key"})
    try:
        sgd = {"type": "sgd", "learning_rate": 0.1}
        tables = {
            "users": {"dim": 2, "key": "string", "optimizer": sgd},
            "items": {"dim": 2, "optimizer": sgd},
        }
        running.call("PUT", "/v1/engines/recs", {"tables": tables})
        upsert = {
            "users": {"keys": ["ana", "Zoë"], "values": [[0.1, 0.2], [0.3, 0.4]]},
            "items": {"keys": [0, 1, 2, 3], "values": [[1, 2], [3, 4], [5, 6], [7, 8]]},
        }
        running.call("POST", "/v1/engines/recs/update", {"upsert": upsert})
        yield running
    finally:
        running.stop()
