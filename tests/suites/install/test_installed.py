"""The installed server and the example work from a folder that knows nothing of the checkout."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.ratings import LEARNED_RMSE, run_example, write_ratings
from tests.support.server import Server

INSTALLED = Path(os.environ["INSTALLED"])
WHERE = (
    "import app, sys, tpu; print(*sys.version_info[:2], *app.__path__, *tpu.__path__, sep='\\n')"
)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_serves_and_trains(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv = INSTALLED / source
    python = venv / "bin/python"
    major, minor, *folders = subprocess.check_output([python, "-c", WHERE], text=True).splitlines()
    assert source == "wheel" or (major, minor) == ("3", "12")
    assert [Path(folder).is_relative_to(venv) for folder in folders] == [True, True]

    ratings = write_ratings(tmp_path / "films")
    command = [venv / "bin/tpu-embed"]
    with Server(tmp_path / "data", command=command, share_programs=False) as server:
        assert server.call("GET", "/openapi.json")["info"]["title"] == "tpu-embedding-server"
        for placement in ("host", "device"):
            flags = "--engine", placement, "--placement", placement
            trained = run_example(ratings, server.url, *flags, python=python)
            assert trained.rmse < LEARNED_RMSE
            assert len(trained.titles) == 10
