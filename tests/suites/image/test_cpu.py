import os
import shutil
import signal
import subprocess
from pathlib import Path

from tests.support.ratings import EXAMPLE, LEARNED_RMSE, finish_example, write_ratings
from tests.support.server import Server, wait_until


def test_it_trains_movielens_with_keys_and_keeps_it_across_a_stop(image, tmp_path):
    command = image.command(EMBED_ADMIN_KEYS="key", NUMBA_DEBUG_CACHE=1, PYTHONUNBUFFERED=1)
    flags = "--data-dir", "/data", "--host", "127.0.0.1"
    server = Server(tmp_path / "unused", *flags, command=command, share_programs=False)
    with_key = {"headers": {"authorization": "Bearer key"}}
    write_ratings(image.data / "example")
    shutil.copy(EXAMPLE, image.data / "example")
    try:
        server.start(**with_key)
        assert "[cache] data loaded" in server.log
        assert "[cache] data saved" not in server.log, "a kernel was compiled at the start"
        server.call("GET", "/v1/engines", status=401, headers={"authorization": "Bearer other"})
        process = image.process_one(server.process)
        assert Path(f"/proc/{process}").stat().st_uid == 65532
        example = "example/movielens.py", "example/ratings.csv", "--url", server.url
        example = image.command(*example, entrypoint=["python"], EMBED_KEY="key")
        trained = subprocess.Popen(example, stdout=subprocess.PIPE, text=True)
        assert finish_example(trained).rmse < LEARNED_RMSE

        server.call("PUT", "/v1/engines/e", {"tables": {"t": {"dim": 2, "placement": "device"}}})
        upsert = {"upsert": {"t": {"keys": [7], "values": [[1, 2]]}}}
        server.call("POST", "/v1/engines/e/update", upsert)
        os.kill(process, signal.SIGTERM)
        assert server.wait_exit() == 0
        assert "close_host" in server.log

        server.start(**with_key)
        found = server.call("POST", "/v1/engines/e/lookup", {"features": {"t": {"keys": [7]}}})
        assert found["features"]["t"]["values"] == [[1, 2]]
    finally:
        server.kill()


def test_a_stop_during_the_start_is_not_lost(image):
    with subprocess.Popen(image.command("serve", "--host", "127.0.0.1", "--port", "0")) as started:
        try:
            process = image.process_one(started)
            wait_until(lambda: "jaxlib" in Path(f"/proc/{process}/maps").read_text(), "the imports")
            os.kill(process, signal.SIGTERM)
            assert started.wait(120) == 0
        finally:
            started.kill()


def test_its_own_command_refuses_to_listen_without_keys(image):
    ended = image.run(*image.config["Cmd"])
    assert ended.returncode == 1
    assert "Set EMBED_ADMIN_KEYS" in ended.stderr


def test_it_says_so_when_tmp_is_read_only(image):
    assert "needs a writable /tmp" in image.run("--version", tmp=False).stderr


def test_it_has_the_client_and_what_replicas_need(image):
    imports = "import obstore, psycopg, tpu_embedding_client"
    assert image.run("-c", imports, entrypoint=["python"]).returncode == 0
