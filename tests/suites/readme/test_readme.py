"""The README's commands, as pasted, in a fresh clone."""

import json
import os
import re
import signal
import socket
import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.support.server import ROOT, wait_until

# tests/suites/pytorch runs the diff.
START, CURL, REPLY, COMMANDS, PYTHON = re.findall(
    r"```(?!diff)\w+\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL
)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    # Fails if the port is taken, or the README's writes would go to that other server.
    socket.create_server(("127.0.0.1", 8080)).close()
    folder = tmp_path_factory.mktemp("readme") / "clone"
    subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
    make_run = START.splitlines()[0]
    assert make_run.startswith("make run")
    with subprocess.Popen(["bash", "-c", make_run], cwd=folder, start_new_session=True) as server:

        def ready():
            assert server.poll() is None
            with suppress(httpx.ConnectError):
                return httpx.get("http://127.0.0.1:8080/readyz", trust_env=False).is_success

        try:
            wait_until(ready, "make run", seconds=600)
            yield folder
        finally:
            os.killpg(server.pid, signal.SIGTERM)


def run(clone, *command):
    env = os.environ | {"PATH": f"{clone}/.venv/bin:{os.environ['PATH']}", "no_proxy": "localhost"}
    return subprocess.check_output(command, cwd=clone, env=env, text=True)


@pytest.mark.timeout(900)
def test_the_curl_lines_give_the_reply_shown(clone):
    output = run(clone, "bash", "-ec", CURL)
    assert '{"error"' not in output
    assert json.loads(output[output.rindex('{"engine"') :]) == json.loads(REPLY)


def test_importing_searching_and_the_client(clone):
    (clone / "glove.txt").write_text("king 1 0.1\nsoup -1 0.5\nqueen 0.9 0.2\n")
    output = run(clone, "bash", "-ec", COMMANDS)
    assert output.index("queen") < output.index("soup")
    assert run(clone, "python", "-c", f"{PYTHON}\nprint(vectors[:, 0].round())") == "[1. 1.]\n"
