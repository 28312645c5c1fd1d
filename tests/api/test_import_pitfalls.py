"""Files and folders that would load, and give a table that only looks right."""

import json

import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy

from tests.api.files import SPARK_VECTOR, npy, parquet
from tests.api.support import T_ROWS, refused
from tests.support.server import Server


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("pitfalls")


@pytest.fixture(scope="module")
def server(root):
    with Server(root / "data", "--import-root", root, devices=2) as running:
        yield running


@pytest.fixture
def t(placed):
    t = placed.create(t={"dim": 2})
    t.upsert([1], [[9, 9]])
    return t


@pytest.fixture
def folder(root, tmp_path):
    """Saves files by name, and gives their folder as a source."""

    def save(files):
        for name, content in files.items():
            (path := root / tmp_path.name / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return f"{tmp_path.name}/"

    return save


@pytest.mark.parametrize(
    ("names", "says"),
    [
        (["part-0.csv", "_temporary/0/part-1.csv"], "_temporary"),
        (["_temporary/0/part-0.csv"], "_temporary"),
        (["part-0.csv", "_SUCCESS", ".spark-staging-1f/part-1.csv"], ".spark-staging-1f"),
        (["part-0.csv", "part-1.csv._COPYING_"], "_COPYING_"),
        (["rows-00000-of-00003.csv", "rows-00001-of-00003.csv"], "2 of the 3"),
        (["week-1-of-2024.csv"], "rename them"),
        (["part-0.csv", "_delta_log/0.json"], "replaced or deleted"),
        (["part-0.csv", ".hoodie/hoodie.properties"], "replaced or deleted"),
    ],
)
def test_a_half_written_folder_changes_nothing(t, folder, names, says):
    source = folder(dict.fromkeys(names, b"1,1,2\n"))
    with t.refuses(422, "invalid_source", "source", says=says):
        t.load(b"", "csv", source=source, mode="replace")


@pytest.mark.parametrize("first", [0, 1])
def test_a_folder_with_all_the_parts_that_its_names_count(plain, folder, first):
    source = folder({f"a-{first + n}-of-2-{n}f.csv": b"%d,1,2\n" % n for n in range(2)})
    assert plain.engine().load(b"", "csv", source=source, placement="host")["rows"] == 2


def test_a_binary_part_with_no_bytes_is_unfinished(t, folder):
    source = folder({"0.npy": npy(T_ROWS), "1.npy": b"", "2.npy": npy(T_ROWS)})
    with t.refuses(422, "invalid_file", says="1.npy"):
        t.load(b"", "npy", source=source, mode="replace")


def test_parts_are_read_in_natural_order(placed, folder):
    t = placed.engine()
    source = folder({f"part-{number}.npy": npy([[number]]) for number in range(12)})
    t.load(b"", "npy", source=source, placement=placed.placement)
    assert t.rows(range(12)) == [[number] for number in range(12)]


def no_rows(vector):
    return parquet(key=pa.array([], pa.int64()), embedding=pa.array([], vector))


@pytest.mark.parametrize(
    ("format", "content"),
    [
        ("parquet", no_rows(pa.list_(pa.float32(), 2))),
        ("parquet", no_rows(pa.list_(pa.float32()))),
        ("word2vec", "0 2\n"),
        ("csv", "key,x,y\n"),
        ("jsonl", ""),
    ],
    ids=["fixed lists", "lists", "word2vec", "header", "no bytes"],
)
def test_an_empty_replacement_needs_expect_rows(t, format, content):
    for dry_run in (True, False):
        with t.refuses(422, says="expect_rows=0"):
            t.load(content, format, mode="replace", dry_run=dry_run)
    assert t.load(content, format, mode="upsert", expect_rows=0)["rows"] == 0
    assert t.rows([1]) == [[9, 9]]
    assert t.load(content, format, mode="replace", expect_rows=0)["rows"] == 0
    assert t.table()["rows"] == 0


ROWS = [[1, 2], [3, 4], [4, 6], [7, 8]]


def lines(format, keys):
    pairs = zip(keys, ROWS, strict=False)
    if format == "csv":
        return "".join(f"{key},{x},{y}\n" for key, (x, y) in pairs)
    return "".join(json.dumps({"id": key, "v": row}) + "\n" for key, row in pairs)


@pytest.mark.parametrize("format", ["csv", "jsonl"])
@pytest.mark.parametrize("last", ["Total", "Mittelwert"])
def test_a_last_key_that_alone_is_no_integer(placed, format, last):
    t, content = placed.engine(), lines(format, [1, 2, last])
    for says in ("Line 3", "key=string"):
        with refused(422, "ambiguous_file", says=says):
            t.load(content, format)
    t.load(content, format, key="string", placement=placed.placement)
    assert t.rows(["1", last]) == [ROWS[0], ROWS[2]]


@pytest.mark.parametrize("format", ["csv", "jsonl"])
@pytest.mark.parametrize("keys", [[1, "x"], [1, 2, "x", 3], [1, 2, "x", "y"], ["x", 1, "y"]])
def test_other_mixed_keys_are_strings(plain, format, keys):
    assert plain.engine().load(lines(format, keys), format, placement="host")["key"] == "string"


def test_the_last_key_is_that_of_the_last_part(plain, folder):
    source = folder({"0.csv": b"1,1,2\n", "1.csv": b"2,3,4\nx,0,1\n", "2.csv": b""})
    with refused(422, says="'1.csv': Line 2"):
        plain.engine().load(b"", "csv", source=source)
    folder({"2.csv": b"3,1,2\n"})
    assert plain.engine().load(b"", "csv", source=source, placement="host")["key"] == "string"


def test_subtotals_are_not_rows(plain):
    with refused(422, "ambiguous_file", says="Line 3"):
        plain.engine().load("a,1,2\nb,3,4\nFruit Total,4,6\nc,5,6\n", "csv")


def test_text_that_ends_inside_a_number_is_cut_short(t):
    text = "".join(f"{key} {key / 8:.6f} {key / 7:.6f}\n" for key in range(20))
    with t.refuses(422, "invalid_file", says="Line 20"):
        t.load(text[:-4], "word2vec", mode="replace")
    assert t.load(text[:-1], "word2vec", mode="replace")["rows"] == 20


SPARSE = {"type": 0, "size": 3, "indices": [0, 2], "values": [4.0, 5.0]}
SPARK = [SPARSE, {"type": 1, "values": [1.0, 2.0, 3.0]}, SPARSE | {"indices": [], "values": []}]


def spark_file(format, vectors):
    if format == "parquet":
        return parquet(key=range(len(vectors)), features=pa.array(vectors, SPARK_VECTOR))
    return "".join(json.dumps({"key": at, "v": v}) + "\n" for at, v in enumerate(vectors))


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_spark_vectors_dense_and_sparse(placed, format):
    t = placed.engine()
    t.load(spark_file(format, SPARK), format, placement=placed.placement)
    assert t.rows(range(3)) == [[4, 0, 5], [1, 2, 3], [0, 0, 0]]


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
@pytest.mark.parametrize(
    "fault",
    [
        {"size": 4},
        {"size": None},
        {"indices": [0, 3]},
        {"indices": [-1, 2]},
        {"indices": [2, 2]},
        {"indices": [0]},
        {"indices": [0, None]},
        {"indices": None},
        {"values": [4.0, None]},
        {"values": None},
        {"type": 2},
        {"type": None},
        {"type": 1, "indices": [2, 1, 0], "values": [1.0, 2.0, 3.0]},
    ],
    ids=str,
)
def test_a_malformed_spark_vector_is_named(plain, format, fault):
    with refused(422, "invalid_file", says="Row 3" if format == "parquet" else "Line 4"):
        plain.engine().load(spark_file(format, [*SPARK, SPARSE | fault, SPARSE]), format)


NULLS = {
    "list": ("parquet", parquet(key=[1, 2], v=[[1.0, None], [3.0, 4.0]]), "Row 0"),
    "fixed list": (
        "parquet",
        parquet(key=[1, 2], v=pa.array([[1, 2], [None, 4]], pa.list_(pa.int8(), 2))),
        "Row 1",
    ),
    "whole list": ("parquet", parquet(key=[1, 2], v=[[1.0, 2.0], None]), "Row 1"),
    "column": ("parquet", parquet(key=[1, 2], x=[1.0, 3.0], y=[2.0, None]), "Row 1"),
    "whole column": ("parquet", parquet(key=[1], x=[1.0], y=[None], z=[2.0]), "Row 0"),
    "NaN": ("npy", npy([[1, 2], [3, np.nan]]), "Row 1"),
    "JSON": ("jsonl", '{"key":1,"v":[1,2]}\n{"key":2,"v":[null,4]}', "Line 2"),
    "JSON, first": ("jsonl", '{"key":1,"v":[null,null]}\n{"key":2,"v":[3,4]}', "Line 1"),
    "JSON, beside a list": (
        "jsonl",
        '{"key":1,"v":null,"tags":[7,8]}\n{"key":2,"v":[3,4],"tags":[7,8]}',
        "value_column",
    ),
    "empty cell": ("csv", "1,1,2\n2,,4\n", "Line 2"),
    "empty cells, first": ("csv", "1,,\n2,3,4\n", "Line 1"),
    "empty cells under a header": ("csv", "key,x,y\nfirst,,\n2,3,4\n", "Line 2"),
    "empty vector under a header": ("csv", 'key,v\n1,\n2,"[3,4]"\n', "Line 2"),
    "JSON in a cell": ("csv", '1,"[null,2]"\n2,"[3,4]"\n', "Line 1"),
    "Python in a cell": ("csv", 'key,v\n1,"[None, None]"\n2,"[3,4]"\n', "Line 2"),
    "PostgreSQL in a cell": ("csv", '1,"{NULL,2}"\n2,"{3,4}"\n', "Line 1"),
    "no numbers in a cell": ("csv", '1,[]\n2,"[3,4]"\n', "dim 2"),
    "NumPy in a cell": ("csv", "1,[None None]\n2,[3 4]\n", "Line 1"),
    "a database's dump": ("csv", "1\t\\N\t\\N\n2\t3\t4\n", "Line 1"),
    "pandas": ("csv", "1,<NA>,<NA>\n2,3,4\n", "Line 1"),
    "word2vec": ("word2vec", "1 1 2\n2 null 4\n", "Line 2"),
    "word2vec, first": ("word2vec", "1 None None\n2 3 4\n", "Line 1"),
}


@pytest.mark.parametrize(("format", "content", "says"), NULLS.values(), ids=NULLS)
def test_a_null_is_named_and_changes_nothing(t, format, content, says):
    with t.refuses(422, says=says):
        t.load(content, format, mode="replace")


@pytest.mark.parametrize("vectors", [["[1, 2]", "[3, 4]"], [[[1.0, 2.0]], [[3.0, 4.0]]]])
def test_a_score_is_not_taken_for_the_vector_beside_it(plain, vectors):
    with refused(422, "ambiguous_file", says="'v'"):
        plain.engine().load(parquet(key=[1, 2], score=[0.5, 0.7], v=vectors), "parquet")


def test_row_numbers_do_not_stand_in_for_a_tensor_of_ids(plain):
    tensors = {"ids": np.array([70, 80]), "weight": np.array(T_ROWS[:2], np.float32)}
    t, content = plain.engine(), safetensors.numpy.save(tensors)
    with refused(422, "ambiguous_file", "key_column", says="'ids'"):
        t.load(content, "safetensors")
    t.load(content, "safetensors", key_column="ids", placement="host")
    t.load(content, "safetensors", "numbered", key="index", placement="host")
    assert t.rows([80]) == t.rows([1], "numbered") == [[3, 4]]
