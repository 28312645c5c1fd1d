"""Each distribution works when it is installed alone, away from this repository."""

import json
import os
import subprocess
from pathlib import Path

from tests.support.server import Server

BUILT = Path(os.environ["WHEEL_VENVS"])
READ_WITH_THE_CLIENT = """
import asyncio, importlib.metadata, importlib.resources, importlib.util
from tpu_embedding_client import AsyncClient, Client
from tpu_embedding_client.training import ServerTables

assert not any(map(importlib.util.find_spec, ["jax", "torch", "app", "tpu"]))
assert "torch" in importlib.metadata.metadata("tpu-embedding-client").get_all("Provides-Extra")
assert importlib.resources.files("tpu_embedding_client").joinpath("py.typed").is_file()

async def read():
    async with AsyncClient() as client:
        return await client.lookup("words", "glove", ["jack"])

with Client() as client:
    client.upsert("words", "glove", ["jack"], [[5, 6]])
    assert ServerTables(client, "words").pull({"glove": ["jack"]}).missing == {"glove": []}
print(asyncio.run(read()).tolist())
"""


def test_the_servers_wheel_has_the_commands_and_the_clients_needs_no_jax(tmp_path):
    def run(*command):
        env = {"EMBED_URL": server.url}
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    command = BUILT / "server/bin/tpu-embed"
    assert not list(BUILT.glob("server/lib/*/site-packages/tpu_embedding_client*"))
    (tmp_path / "glove.txt").write_text("king 1.0 0.1\nqueen 2.0 0.4\nturnip -1.0 5.0\n")
    with Server(tmp_path / "data") as server:
        run(command, "import", "glove.txt", "words/glove")
        hits = json.loads(run(command, "search", "words/glove", "king", "--json"))
        assert hits["keys"] == [["queen", "turnip"]]
        assert json.loads(run(BUILT / "client/bin/python", "-c", READ_WITH_THE_CLIENT)) == [[5, 6]]
