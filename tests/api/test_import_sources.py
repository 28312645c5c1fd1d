"""Imports from `--import-root`, and imports that outlive their server."""

import numpy as np
import pytest

from tests.api.files import npy, parquet
from tests.api.support import SGD, T_ROWS, Api, meanwhile, refused
from tests.durability.helpers import ASYNC, finished
from tests.support.server import Server


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources") / "root"
    for name, content in {
        "rows.csv": b"1,1,2\n",
        "bad.csv": b"1,1,2\n2,3\n",
        "job/part-1.parquet": parquet(key=[2, 3], embedding=[[3.0, 4.0], [5.0, 6.0]]),
        "job/part-0.parquet": parquet(key=[1, 2], embedding=[[1.0, 2.0], [0.0, 0.0]]),
        "job/_SUCCESS": b"",
        "job/.part-0.parquet.crc": b"not a part",
        "matrices/a.npy": npy(T_ROWS[:3]),
        "matrices/b.npy": npy(T_ROWS[3:]),
        "spoiled/0.csv": b"1,1,2\n",
        "spoiled/1.csv": b"2,1,2,3\n",
        "empty/_SUCCESS": b"",
        "leaky/0.csv": b"1,1,2\n",
        "../root-beside/rows.csv": b"1,1,2\n",
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    (root / "latest.csv").symlink_to("rows.csv")
    (root / "out.csv").symlink_to("../root-beside/rows.csv")
    (root / "out").symlink_to("../root-beside")
    (root / "leaky/1.csv").symlink_to("../../root-beside/rows.csv")
    (root / "loop.csv").symlink_to("loop.csv")
    return root


@pytest.fixture(scope="module")
def api(root):
    with Server(root.with_name("data"), "--import-root", root) as server:
        yield Api(server)


def test_a_file_or_a_link_within_the_root(api):
    for source in ("rows.csv", "latest.csv"):
        t = api.engine()
        t.load(b"", "csv", source=source)
        assert t.rows([1]) == [[1, 2]]
    with refused(422, "invalid_source"):
        api.engine().load(b"1,1,2\n", "csv", source="rows.csv")


def test_parts_are_read_in_order_as_one_change(api):
    t, before = api.engine(), api.call("GET", "/v1/node")["version"]
    reply = t.load(b"", "parquet", source="job/")
    assert (reply["rows"], reply["version"], len(reply["warnings"])) == (3, before + 1, 1)
    assert t.rows([1, 2, 3]) == T_ROWS[:3]
    with t.refuses(422, says="1.csv"):
        t.load(b"", "csv", source="spoiled/", mode="replace")
    t.load(b"", "npy", "matrix", source="matrices/")
    assert t.rows(range(4), "matrix") == T_ROWS


@pytest.mark.parametrize(
    "source",
    [
        "../root-beside/rows.csv",
        "job/../../root-beside/",
        "../no-such-file",
        "{root}-beside/rows.csv",
        "out.csv",
        "out/rows.csv",
        "out/",
        "leaky/",
        "loop.csv",
        "rows.csv\0",
    ],
)
def test_no_source_leaves_the_root(api, root, source):
    with refused(422, "invalid_source", "source"):
        api.engine().load(b"", "csv", source=source.format(root=root))


@pytest.mark.parametrize("source", ["absent.csv", "absent/", "empty/", "job", "rows.csv/", ""])
def test_a_source_that_is_not_there(api, source):
    with refused(404, "source_not_found", "source"):
        api.engine().load(b"", "csv", source=source)


def test_an_asynchronous_import_reports_its_result_or_its_error(api):
    t = api.engine()
    failed = finished(api.server, t.load(b"", "csv", headers=ASYNC, source="bad.csv"))
    assert (failed["state"], failed["result"]) == ("failed", None)
    assert "ine 2" in failed["error"]["message"]
    done = finished(api.server, t.load(b"", "npy", headers=ASYNC, source="matrices/"))
    assert (done["state"], done["rows"], done["error"]) == ("succeeded", 4, None)
    assert done["result"]["version"] == t.describe()["version"]
    with refused(404, "operation_not_found"):
        api.call("GET", "/v1/operations/unknown")


def test_every_kind_of_import_survives_a_kill(tmp_path, placement):
    # More than the eight pieces of 8 MiB above which an upsert goes to a copy of the table.
    wide = np.arange(9000, dtype=np.float32)[:, None] + np.zeros(2048, np.float32)
    # Tables of one shape share their device programs.
    narrow = {"dim": 2, "optimizer": SGD, "initializer": {"type": "zeros"}}
    with Server(tmp_path / "data", devices=2) as server:
        engine = Api(server, "packed", placement).create(
            t=narrow,
            index=narrow | {"key": "index", "rows": 1},
            wide={"dim": 2048, "key": "index", "rows": 9001},
        )
        engine.load("1,1,2\n2,0,0\n", "csv")
        engine.load("2,4,5\n", "csv", mode="upsert")
        engine.step([2], [[1, 1]])
        engine.load(npy(T_ROWS[:2]), "npy", "index", mode="replace")
        engine.load("3,7,8\n", "csv", "index", mode="upsert")
        engine.upsert([1, 9000], np.full((2, 2048), -1), "wide")

        def wide_rows():
            return engine.feature([1, 8999, 9000], "wide")["values"][:, -1].tolist()

        def read():
            assert wide_rows() in ([-1, 0, -1], [1, 8999, -1])

        with meanwhile(read, threads=1, pause_seconds=0.05):
            engine.load(npy(wide), "npy", "wide", mode="upsert")
        before = engine.describe()
        server.kill()
        server.start()
        assert engine.describe() == before
        assert engine.rows([1, 2]) == T_ROWS[:2]
        assert engine.rows(range(4), "index") == [*T_ROWS[:2], [0, 0], [7, 8]]
        assert wide_rows() == [1, 8999, -1]
