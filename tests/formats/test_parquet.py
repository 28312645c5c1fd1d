import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from app import formats
from tests.api.files import SPARK_VECTOR
from tests.formats.support import random_floats, rows_of
from tpu.engine.rows import PIECE_BYTES
from tpu.engine.spec import TableSpec

KEYS, VECTORS = ["a", "b"], [[0.5, -1.0], [2.0, 0.25]]


def parquet(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()


SAVED_AS = {
    "list of double": {"id": KEYS, "v": VECTORS},
    "large list": {"v": pa.array(VECTORS, pa.large_list(pa.float32())), "id": KEYS},
    "fixed size, half": {"id": KEYS, "v": pa.array(VECTORS, pa.list_(pa.float16(), 2))},
    "tensor": {"id": KEYS, "v": pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(VECTORS))},
    "Spark ml": {
        "id": KEYS,
        "v": pa.array([{"type": 1, "values": v} for v in VECTORS], SPARK_VECTOR),
    },
    "dictionary keys": {"id": pa.array(KEYS).dictionary_encode(), "v": VECTORS},
    "binary keys": {"id": [b"a", b"b"], "v": VECTORS},
    "other columns": {"n": [1, 2], "key": KEYS, "v": VECTORS, "score": [0.5, 0.5]},
    "a column a number": {"key": KEYS, "x": [0.5, 2.0], "y": [-1.0, 0.25]},
    "pandas, keys as index": pd.DataFrame(VECTORS, KEYS, ["x", "y"]),
    "pandas, leftover index": pd.DataFrame({"id": KEYS, "v": VECTORS}, np.array([9, 3])),
}


@pytest.mark.parametrize("columns", SAVED_AS.values(), ids=SAVED_AS)
def test_every_way_of_saving_gives_one_table(files, columns):
    assert files.read("parquet", parquet(columns)).rows == dict(zip(KEYS, VECTORS, strict=True))


@pytest.mark.parametrize(
    ("column", "key_type", "key"),
    [
        (pa.array([7], pa.int16()), "int64", 7),
        (pa.array([2**64 - 1], pa.uint64()), "uint64", 2**64 - 1),
        (pa.array([Decimal(7)], pa.decimal128(38, 0)), "int64", 7),
        (pa.array(["7"]), "string", "7"),
    ],
)
def test_the_key_type_is_the_columns(files, column, key_type, key):
    table = files.read("parquet", parquet({"id": column, "v": [[1.0]]}))
    assert (table.contents.key, table.keys) == (key_type, [key])


def test_a_pandas_range_index_holds_the_keys(files):
    frame = pd.DataFrame({"v": VECTORS}, pd.RangeIndex(10, 14, 2))
    assert files.read("parquet", frame.to_parquet()).keys == [10, 12]
    assert files.read("parquet", frame.reset_index(drop=True).to_parquet()).contents.key == "index"


def test_vectors_written_as_text_are_read_when_named(files):
    saved = parquet({"id": KEYS, "v": ["[0.5, -1]", "[2, 0.25]"]})
    assert "set `value_column`" in files.refusal("parquet", saved)
    assert files.read("parquet", saved, value_column="v").values.tolist() == VECTORS
    titled = parquet({"key": KEYS, "title": ["(500) Days", "Heat"], "score": [0.5, 0.7]})
    (warning,) = files.read("parquet", titled).contents.warnings
    assert warning == "These columns were ignored: 'title'."


def test_sparse_and_dense_spark_vectors_span_batches(files):
    values = random_floats(20_000, 5).astype(float)
    values[values < 0] = 0
    vectors = [
        (1, None, None, row) if at % 3 else (0, 5, row.nonzero()[0], row[row > 0])
        for at, row in enumerate(values)
    ]
    saved = parquet({"v": pa.array(vectors, SPARK_VECTOR)}, row_group_size=7000)
    np.testing.assert_array_equal(files.read("parquet", saved).values, values)


def test_dense_spark_vectors_that_went_through_pandas(files):
    vectors = [{"indices": None, "size": None, "type": 1, "values": row} for row in VECTORS]
    saved = pd.DataFrame({"v": vectors}).to_parquet()
    assert files.read("parquet", saved).values.tolist() == VECTORS


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"id": ["a", None], "v": VECTORS}, "invalid_key: Row 1 (counting from 0) has no key"),
        ({"id": [b"a", b"\xff"], "v": VECTORS}, "invalid_key: Row 1"),
        ({"id": KEYS, "v": [[1.0], None]}, "invalid_file: Row 1 (counting from 0) has a null"),
        ({"id": KEYS, "v": [[1.0, 2], [3, None]]}, "invalid_file: Row 1"),
        ({"id": KEYS, "v": [[1.0, 2], [3]]}, "invalid_file: Row 1 (counting from 0) has a vector"),
        ({"id": KEYS, "v": [[1.0], [1e39]]}, "not_finite: Row 1"),
        ({"x": [1.0, 2.0], "v": VECTORS}, "invalid_file: The file has no column of integers"),
        ({"id": KEYS, "n": [1, 2], "v": VECTORS}, "ambiguous_file"),
        ({"id": KEYS, "u": VECTORS, "v": VECTORS}, "ambiguous_file"),
        ({"id": ["a"], "v": [[0.0] * 20_000]}, "invalid_file: The file's rows have 20000"),
        (
            {"id": ["a"], "v": pa.array([(0, 2**31 - 1, [3], [1.0])], SPARK_VECTOR)},
            "invalid_file: The file's rows have 2147483647",
        ),
    ],
)
def test_faults(files, columns, expected):
    assert files.refusal("parquet", parquet(columns)).startswith(expected)


def test_a_column_a_number_spans_batches_and_row_groups(files):
    values = random_floats(20_000, 3)
    saved = parquet(dict(zip("xyz", values.T, strict=True)), row_group_size=7000)
    np.testing.assert_array_equal(files.read("parquet", saved).values, values)
    assert "Row 1 (counting" in files.refusal("parquet", parquet({"x": [1.0, 2], "y": [3.0, None]}))


def test_a_column_a_number_comes_in_pieces(files):
    columns = {str(number): np.zeros(40_000, np.float32) for number in range(128)}
    pieces = files.read("parquet", parquet(columns)).pieces
    assert max(piece.nbytes for piece in pieces) < 1.5 * PIECE_BYTES


def test_a_truncated_file_is_refused(files):
    saved = parquet({"id": KEYS, "v": VECTORS})
    assert "not a whole Parquet file" in files.refusal("parquet", saved[:-1])


def test_a_row_group_is_never_held_whole(files):
    values = random_floats(200_000, 64)
    vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), 64)
    saved = parquet({"id": np.arange(200_000), "v": vectors}, use_dictionary=False)
    before, peak, seen = pa.total_allocated_bytes(), 0, 0
    for piece in formats.read("parquet", files.save(saved), formats.ReadOptions()).pieces:
        peak = max(peak, pa.total_allocated_bytes() - before)
        assert np.array_equal(piece.values, values[piece.keys.words])
        seen += len(piece)
    assert seen == 200_000 and peak < values.nbytes / 2


@pytest.mark.parametrize(
    ("key_type", "keys"),
    [("string", ["my name\n", ""]), ("uint64", [2**64 - 1, 0]), ("int64", [-1, 5])],
)
def test_pandas_reads_an_export(files, key_type, keys):
    spec = TableSpec(dim=2, key=key_type, dtype="float16")
    path = files.export("parquet", spec, [rows_of(spec, keys, VECTORS)])
    frame = pd.read_parquet(path)
    assert list(frame.columns) == ["key", "embedding"]
    assert (frame["key"].tolist(), np.stack(frame["embedding"]).tolist()) == (keys, VECTORS)
    assert files.read("parquet", path.read_bytes()).keys == keys


def test_an_index_table_is_exported_in_row_order(files):
    spec = TableSpec(dim=1, key="index", rows=3)
    path = files.export("parquet", spec, [rows_of(spec, [2, 0], [2, 0]), rows_of(spec, [1], [1])])
    assert pq.read_table(path).to_pydict() == {"key": [0, 1, 2], "embedding": [[0], [1], [2]]}


def test_number_columns_are_copied_to_the_scratch_folder(files, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(files.folder / "absent"))
    saved = parquet({"key": KEYS, "x": [0.5, 2.0], "y": [-1.0, 0.25]})
    assert files.read("parquet", saved, scratch=files.folder).values.tolist() == VECTORS


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"key": [7.0, 9.0], "x": [0.5, 2.0]}, {}),
        ({"id": [7.0, 9.0], "v": VECTORS}, {}),
        ({"key": [7.0, 9.0], "title": KEYS, "v": VECTORS}, {}),
        ({"sku": [7.0, 9.0], "x": [0.5, 2.0]}, {"key_column": "sku"}),
        (pd.DataFrame({"item_id": [7.0, 9.0], "v": VECTORS}, np.array([9, 3])), {}),
    ],
)
def test_keys_that_became_floats_are_refused(files, columns, options):
    assert "holds floats" in files.refusal("parquet", parquet(columns), **options)


def test_parts_must_order_their_columns_alike(files):
    first = parquet({"key": [1], "x": [0.5], "y": [2.0]})
    second = parquet({"key": [2], "y": [2.0], "x": [0.5]})
    assert "the column 'y' where 'part-0' has 'x'" in files.refusal("parquet", first, second)


@pytest.mark.parametrize("count", ["index", "level_0", "Unnamed: 0"])
@pytest.mark.parametrize(("key", "options"), [("key", {}), ("id", {"key_column": "id"})])
def test_a_pandas_row_count_is_no_part_of_the_vector(files, count, key, options):
    frame = pd.DataFrame({key: [500, 507], "x": [0.5, 1.5], "whole": [3, 4]})
    saved = frame.reset_index(names=count).to_parquet()
    assert files.read("parquet", saved, **options).rows == {500: [0.5, 3], 507: [1.5, 4]}
