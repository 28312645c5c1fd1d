import gzip
import json
import os
import pty
import socket
import subprocess
import sys
import uuid
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

from app.cli import main
from app.cli.client import Client
from tests.api.files import npy, parquet
from tests.support.server import ROOT, Server

GLOVE = "king 1.0 0.1\nqueen 2.0 0.4\nturnip -1.0 5.0\n\x1b[2J 0.0 -1.0\n"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    root = tmp_path_factory.mktemp("commands")
    (root / "parts").mkdir()
    for part, line in enumerate(GLOVE.splitlines()):
        (root / "parts" / f"{part}.txt").write_text(line)
    with Server(root / "data", "--import-root", root, env={"EMBED_ADMIN_KEYS": "k"}) as server:
        yield {"EMBED_URL": server.url, "EMBED_KEY": "k"}


@pytest.fixture
def run(environment, tmp_path, monkeypatch):
    """Gives the output or, with `--json`, its value. After a failure, gives standard error."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "glove.txt").write_text(GLOVE)

    def invoke(line, status=0, **options):
        result = CliRunner(env=environment).invoke(main, line, catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        if status:
            assert not result.stdout
            return result.stderr
        return json.loads(result.stdout) if "--json" in line else result.output

    return invoke


@pytest.fixture
def words(run):
    engine = f"words-{uuid.uuid4().hex}"
    assert "Imported 4 rows of dim 2" in run(f"import glove.txt {engine}/glove")
    return engine


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("app.cli.client.retries._FIRST_PAUSE_SECONDS", 0)


def cells(table):
    return [line.split() for line in table.splitlines()[1:]]


def test_search_prints_a_words_neighbours(run, words):
    rows = cells(run(f"search {words}/glove king"))
    assert [row[1] for row in rows] == ["queen", "turnip", r"\x1b[2J"]
    assert float(rows[0][2]) == pytest.approx(2.04 / np.sqrt(1.01 * 4.16), abs=1e-4)

    hits = run(f"search {words}/glove --vector=-1,0 --vector '[1, 0]' -k 1 --metric dot --json")
    assert (hits["keys"], hits["scores"]) == ([["turnip"], ["queen"]], [[1], [2]])

    run(f"import glove.txt {words}/users")
    assert run(f"search {words}/glove king --query-table users --json")["keys"][0][0] == "king"


def test_search_takes_filters_and_score_takes_candidates(run, words, environment):
    with Client(environment["EMBED_URL"], key="k") as client:
        client.add_table(words, "food", {"dim": 1, "key": "string"})
        client.upsert(words, "food", ["turnip"], [[0]])
    assert run(f"search {words}/glove king --within food --json")["keys"] == [["turnip"]]
    assert "turnip" not in run(f"search {words}/glove king --without food")

    rows = cells(run(f"score {words}/glove queen nobody --query king"))
    assert rows == [
        ["king", "queen", f"{2.04 / np.sqrt(1.01 * 4.16):.4f}"],
        ["king", "nobody", "-"],
    ]
    found = run(f"score {words}/glove nobody queen --vector 1,0 --metric dot --json")
    assert found["scores"] == [[None, 2]]
    assert "Give --query or --vector" in run(f"score {words}/glove queen", status=2)


def test_patch(run, words):
    changes = "admit_probability=0.1 max_rows=9 when_full=evict ttl_seconds=null"
    spec = dict(cells(run(f"patch {words}/glove {changes}")))
    assert (spec["admit_probability"], spec["when_full"]) == ("0.1", '"evict"')
    assert "admit_probability" in run(f"patch {words}/glove admit_probability=2", status=1)
    assert "not one of optimizer" in run(f"patch {words}/glove dim=3", status=2)
    assert "max_rows is not JSON" in run(f"patch {words}/glove max_rows", status=2)


def test_a_frozen_table_gives_an_unknown_key_no_noise(run, words, environment):
    with Client(environment["EMBED_URL"], key="k") as client:
        client.add_table(
            words, "frozen", {"dim": 1, "initializer": {"type": "uniform", "limit": 1}}
        )
    assert run(f"lookup {words}/frozen 99 --json")["values"] == [[0]]
    assert run(f"lookup {words}/frozen 99 --on-missing initial --json")["values"] != [[0]]
    assert "Key 99 has no row" in run(f"search {words}/frozen 99", status=1)


def test_lookup(run, words):
    assert cells(run(f"lookup {words}/glove queen 7")) == [
        ["queen", "yes", "2.0", "0.4"],
        ["7", "no", "0.0", "0.0"],
    ]
    run(f"import - {words}/ids --format csv", input="id,x\n-5,1.5\n9007199254740993,2.5\n")
    found = run(f"lookup --json {words}/ids -- -5 9007199254740993 9007199254740992")
    assert (found["values"], found["missing"]) == ([[1.5], [2.5], [0]], [2])


def test_keys(run, words):
    assert sorted(run(f"keys {words}/glove").splitlines()) == [
        r"\x1b[2J",
        "king",
        "queen",
        "turnip",
    ]
    listed = run(f"keys {words}/glove --json")
    assert sorted(listed["keys"]) == ["\x1b[2J", "king", "queen", "turnip"]
    assert listed["version"] == run("ls --json")["version"]
    assert len(run(f"keys {words}/glove --sample 3").splitlines()) == 3

    run(f"import - {words}/ids --format csv", input="18446744073709551615,1.5\n7,2.5\n")
    assert sorted(run(f"keys {words}/ids").splitlines()) == ["18446744073709551615", "7"]
    assert sorted(run(f"keys {words}/ids --json")["keys"]) == [7, 2**64 - 1]
    run(f"import - {words}/ids --format csv --mode replace --expect-rows 0", input="")
    assert (run(f"keys {words}/ids"), run(f"keys {words}/ids --json")["keys"]) == ("", [])


def test_a_long_list_of_keys_is_whole_and_ends_quietly_at_a_closed_pipe(run, words, environment):
    run(f"import - {words}/t --format npy --placement host", input=npy(np.ones((400_000, 1))))
    assert sorted(map(int, run(f"keys {words}/t").splitlines())) == list(range(400_000))
    assert sorted(run(f"keys {words}/t --json")["keys"]) == list(range(400_000))

    line = ["sh", "-c", f'"$0" -m app keys {words}/t | head -n 1', sys.executable]
    piped = subprocess.run(line, cwd=ROOT, env=os.environ | environment, capture_output=True)
    assert piped.stdout.strip().isdigit() and not piped.stderr


def test_stats(run, words):
    run(f"import - {words}/fixed --format npy", input=npy([[3, 4], [0, 0]]))
    rows = {row[0].partition("/")[2]: row[2:] for row in cells(run(f"stats {words}"))}
    assert rows["fixed"][:4] + rows["fixed"][7:] == ["2", "2", "1", "0", "5", "-", "-", "-"]
    assert rows["glove"][-1].endswith("s")
    assert run(f"stats {words} --json")["tables"].keys() == {"glove", "fixed"}
    found = run(f"stats {words}/glove --sample 3 --json")
    assert (found["engine"], found["rows"], found["sampled"]) == (words, 4, 3)


def test_import_options(run, words):
    path = f"{words}/more"
    assert "Would import 4 rows" in run(f"import glove.txt {path} --dry-run")
    assert "more" not in run(f"ls {words} --json")["tables"]
    assert run(f"import parts/ {path} --on-server --format word2vec --json")["rows"] == 4
    warned = run(
        f"import - {path} --format word2vec --mode replace", input="a 1.0 1.0\na 2.0 2.0\n"
    )
    assert "Warning: 1 row(s) repeat" in warned and "Imported 1 rows" in warned

    run(f"import - {words}/ids --format csv --key-type string --dtype int8", input="7,0.5\n")
    spec = run(f"ls {words} --json")["tables"]["ids"]["spec"]
    assert (spec["key"], spec["dtype"]) == ("string", "int8")


def test_a_compressed_file_imports_by_its_name_or_from_a_pipe(run, words, tmp_path):
    (tmp_path / "glove.txt.gz").write_bytes(packed := gzip.compress(GLOVE.encode()))
    run(f"import glove.txt.gz {words}/named")
    run(f"import - {words}/piped --format word2vec", input=packed)
    for table in ("named", "piped"):
        assert run(f"lookup {words}/{table} queen") == run(f"lookup {words}/glove queen")
    assert "does not tell the format" in run(f"export {words}/glove out.txt.gz", status=1)
    (tmp_path / "glove-50.gz").write_bytes(packed)
    assert "'glove-50.gz' does not tell" in run(f"import glove-50.gz {words}/bare", status=1)


def test_a_refusal_names_the_flag_for_its_parameter(run, words, tmp_path):
    (tmp_path / "sheet.csv").write_text("1,1,2\n2,3,4\nTotal,4,6\n")
    assert "key is --key-type" in run(f"import sheet.csv {words}/sheet", status=1)


def test_an_export_imports_again(run, words, tmp_path):
    exported = run(f"export {words}/glove out.safetensors --json")
    assert exported["bytes"] == (tmp_path / "out.safetensors").stat().st_size
    run(f"import out.safetensors {words}/copy")
    assert run(f"lookup {words}/copy king queen") == run(f"lookup {words}/glove king queen")


def test_a_checkpoint_is_one_version_of_its_embedding_matrices(run, words, tmp_path):
    shapes = {"user_emb.weight": (3, 2), "ebc/items/embedding": (2, 4), "norm.weight": (2,)}
    shapes |= {"fc.weight": (2, 2), "fc.bias": (2,), "conv.weight": (2, 2, 2)}
    weights = {name: np.ones(shape, np.float16) for name, shape in shapes.items()}
    weights["ebc/items.keys"] = np.array([70, 90])
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    said = run(f"import model.safetensors {words} --label step-1 --if-label ''")
    assert "conv.weight, fc.bias, fc.weight, norm.weight." in said
    assert f"Imported 2 tables into {words} as step-1" in said
    listed = {row[0].partition("/")[2]: (*row[1:4], row[-1]) for row in cells(run(f"ls {words}"))}
    assert listed.keys() == {"glove", "user_emb", "ebc.items"}
    assert listed["user_emb"] == ("3", "2", "index", "step-1")
    assert run(f"lookup {words}/ebc.items 90 --json")["values"] == [[1] * 4]
    assert "--mode" in run(f"import model.safetensors {words}", status=1)
    picked = "--tensor head=fc.weight --tensor 'user_*' --mode replace --dry-run --json"
    assert run(f"import model.safetensors {words} {picked}")["tables"].keys() == {
        "head",
        "user_emb",
    }
    assert "fc.weight" in run(f"import model.safetensors {words} --tensor fc.bias", status=1)


def test_a_folder_is_a_delta_with_deletes(run, words, tmp_path):
    files = {
        "glove.deletes.parquet": parquet(word=["king", "jester"]),
        "items/part-00000.snappy.parquet": parquet(id=[4], v=[[1.0, 2.0]]),
        "items/.part-00000.snappy.parquet.crc": b"junk",
        "items/_SUCCESS": b"",
        "ads.v2.npy.gz": gzip.compress(npy([[1], [2]])),
        "_SUCCESS": b"",
    }
    (tmp_path / "10h/items").mkdir(parents=True)
    for name, content in files.items():
        (tmp_path / "10h" / name).write_bytes(content)
    run(f"import - {words}/glove --format word2vec --mode replace --label 09h", input=GLOVE)
    line = f"import 10h {words} --mode upsert --label 10h --if-label 09h"
    assert cells(run(line))[:3] == [["ads.v2", "2", "0"], ["glove", "0", "1"], ["items", "1", "0"]]
    assert run(f"lookup {words}/glove king queen --json")["missing"] == [0]
    assert "applied already" in run(line, status=1)
    assert "ENGINE/TABLE" in run(f"import 10h/items {words}", status=1)
    assert run(f"import 10h/items {words}/again --json")["tables"]["again"]["rows"] == 1
    (tmp_path / "10h/items.csv").touch()
    assert "Remove or rename one" in run(line, status=1)
    (tmp_path / "10h/_temporary").mkdir()
    assert "_temporary" in run(line, status=1)


def test_aliases_snapshots_and_restores(run, words):
    run(f"alias live {words}")
    (row,) = cells(run("ls live"))
    assert (*row[:4], row[-1]) == (f"{words}/glove", "4", "2", "string", "live")
    version = run("snapshot --json")["version"]
    assert [str(version), "yes"] in [[row[0], row[-1]] for row in cells(run("snapshot --list"))]
    run("import - live/glove --format word2vec --mode replace", input="jack 1.0 1.0\n")

    assert "with 4 rows" in run(f"restore {words} {version} before")
    assert words in run("alias live before --if-engine another", status=1)
    assert run(f"alias live before --if-engine {words} --json")["previous"] == words
    assert cells(run("alias")) == [["live", "before"]]
    assert run("lookup live/glove king --json")["missing"] == []

    run("alias live --delete")
    run(f"snapshot --delete {version}")
    assert run("ls --json")["aliases"] == {}
    assert not any(one["pinned"] for one in run("snapshot --list --json")["snapshots"])


def test_failures_are_a_message_and_a_status(run, words, tmp_path):
    (tmp_path / "glove").write_text(GLOVE)
    for line, status, said in (
        (f"import absent.txt {words}/t", 1, "absent.txt: No such file"),
        (f"import . {words}/t", 1, "does not tell the format"),
        (f"import glove {words}/t", 1, "does not tell the format"),
        (f"import glove.txt {words}/glove", 1, "--mode"),
        (f"import glove.txt {words}/t --expect-rows 5", 1, "not the 5 expected"),
        (f"import - {words}/t", 2, "--format"),
        ("import glove.txt words", 1, "ENGINE/TABLE"),
        ("import glove.txt words/", 2, "words/glove"),
        ("import . words", 1, "glove tells no format"),
        ("import - words", 2, "one table"),
        ("import parts/ words --on-server", 2, "--tensor"),
        (f"export {words}/glove absent/a.vec", 1, "absent/a.vec: No such file"),
        (f"export {words}/glove a.csv", 1, "not an export format"),
        (f"search {words}/glove jester", 1, "'jester' has no row"),
        (f"search {words}/glove", 2, "--vector"),
        (f"search {words}/glove --vector 1,x", 2, "0.5,-1,2"),
        (f"search {words}/glove --vector 1,2,3,4", 1, "dim"),
        ("lookup absent/t a --json", 1, "'absent'"),
        ("keys absent/t --json", 1, "'absent'"),
        (f"keys {words}", 2, "words/glove"),
        (f"stats {words} --sample 0", 2, "--sample"),
        ("alias absent", 1, "no alias"),
        ("alias a b --delete", 2, "alone"),
        (f"restore {words} 999999 new", 1, "999"),
        ("ls --api-key wrong", 1, "EMBED_KEY"),
        ("ls --url nowhere", 1, "not a server's URL"),
    ):
        assert said in run(line, status), line
    assert sorted(path.name for path in tmp_path.iterdir()) == ["glove", "glove.txt"]


@pytest.mark.usefixtures("no_pauses")
def test_a_silent_server_is_not_taken_for_none(run):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        said = run(f"ls --url http://127.0.0.1:{silent.getsockname()[1]} --timeout 0.05", status=1)
    assert "did not answer" in said and "tpu-embed serve" not in said


@pytest.mark.usefixtures("no_pauses")
def test_no_server(run):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        said = run(f"ls --url {url}", status=1)
    assert url in said and "tpu-embed serve" in said


def test_a_real_process_shows_progress_and_imports_neither_jax_nor_numba(environment, tmp_path):
    (tmp_path / "glove.txt").write_text(GLOVE)
    program = (
        "import sys; from app.cli import main; main(standalone_mode=False);"
        "assert not {'jax', 'numba', 'fastapi', 'pyarrow'} & sys.modules.keys()"
    )
    terminal, its_end = pty.openpty()
    result = subprocess.run(
        [sys.executable, "-c", program, "import", tmp_path / "glove.txt", "real/t", "--json"],
        cwd=ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=its_end,
    )
    os.close(its_end)
    shown = b""
    with suppress(OSError):  # How Linux ends a terminal's output.
        while piece := os.read(terminal, 4096):
            shown += piece
    os.close(terminal)

    assert result.returncode == 0, shown
    assert json.loads(result.stdout)["rows"] == 4
    assert b"Sending" in shown and b"100%" in shown
