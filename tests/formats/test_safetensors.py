import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save

from tests.formats.support import random_floats, rows_of
from tpu.engine.optimizers import OPTIMIZERS
from tpu.engine.spec import TableSpec

KEYS = {
    "string": ["", "é", "my name"],
    "int64": [-1, 2**63 - 1, 0],
    "uint64": [2**64 - 1, 0, 1],
    "index": [0, 1, 2],
}
VALUES = random_floats(3, 5)
TRAINED = TableSpec(dim=5, key="string", optimizer=OPTIMIZERS["adam"](learning_rate=0.1))
VERSION = "tpu_embedding_server.format_version"


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_the_only_matrix_is_the_table(files, dtype):
    saved = save({"bias": np.zeros(2), "weight": np.array([[1, 2], [3, -4]], dtype)})
    table = files.read("safetensors", saved)
    assert (table.contents.key, table.contents.spec) == ("index", None)
    assert table.rows == {0: [1, 2], 1: [3, -4]}


def test_a_choice_lists_the_candidates(files):
    saved = save({"users": np.zeros((1, 2)), "items": np.ones((1, 2))})
    assert "`tensor` to one of 'items', 'users'" in files.refusal("safetensors", saved)
    assert "'items', 'users'" in files.refusal("safetensors", saved, tensor="item")
    assert files.read("safetensors", saved, tensor="items").rows == {0: [1, 1]}


def test_every_truncation_is_refused(files):
    saved = save({"weight": np.ones((2, 2))})
    for size in range(len(saved)):
        assert files.refusal("safetensors", saved[:size]).startswith("invalid_file")


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("kind", ["bfloat16", "float16", "int8", *OPTIMIZERS])
def test_an_export_comes_back_bit_for_bit(files, key, kind):
    fields = {"dtype": kind}
    if kind in OPTIMIZERS:
        fields = {"optimizer": OPTIMIZERS[kind](learning_rate=0.1)}
    spec = TableSpec(dim=5, key=key, rows=3 if key == "index" else None, **fields).with_defaults(
        "t"
    )
    pieces = [rows_of(spec, KEYS[key][:1], VALUES[:1]), rows_of(spec, KEYS[key][1:], VALUES[1:])]
    saved = files.export("safetensors", spec, pieces, steps=7).read_bytes()
    table = files.read("safetensors", saved)
    assert (table.contents.spec, table.contents.steps, table.contents.rows) == (spec, 7, 3)
    assert table.keys == KEYS[key]
    assert table.values.tobytes() == b"".join(piece.values.tobytes() for piece in pieces)
    assert table.pieces[0].state.keys() == pieces[0].state.keys()
    assert files.export("safetensors", spec, table.pieces, steps=7).read_bytes() == saved


def test_the_library_reads_an_export(files):
    rows = rows_of(TRAINED, KEYS["string"], VALUES)
    tensors = load_file(files.export("safetensors", TRAINED, [rows]))
    np.testing.assert_array_equal(tensors["embedding"], VALUES)
    np.testing.assert_array_equal(tensors["state.v"], rows.state["v"])
    assert tensors["key_text"].tobytes().decode() == "émy name"
    assert tensors["key_lengths"].tolist() == [0, 2, 7]
    assert tensors["write_times"].tolist() == [1, 2, 3]


def test_an_index_export_is_the_same_in_any_row_order(files):
    spec = TableSpec(dim=5, key="index", rows=3, optimizer=TRAINED.optimizer)
    ordered = files.export("safetensors", spec, [rows_of(spec, [0, 1, 2], VALUES)]).read_bytes()
    pieces = [rows_of(spec, [2, 0], VALUES[[2, 0]]), rows_of(spec, [1], VALUES[1])]
    assert files.export("safetensors", spec, pieces).read_bytes() == ordered


def test_another_key_type_takes_keys_and_values_alone(files):
    spec = TableSpec(dim=1, dtype="bfloat16")
    saved = files.export("safetensors", spec, [rows_of(spec, [7], [1.5])]).read_bytes()
    table = files.read("safetensors", saved, key="string")
    assert (table.rows, table.contents.spec) == ({"7": [1.5]}, None)
    assert "no spec" in table.contents.warnings[0]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({VERSION: "2"}, "unsupported_format: The export has format version '2'"),
        ({"spec": '{"dim": 0}'}, "Its spec is not valid"),
        ({"steps": "-1"}, "Its step count is '-1'"),
        ({"state.m": np.zeros((3, 4), "f4")}, "Its tensor 'state.m' is"),
        ({"state.z": np.zeros((3, 5), "f4")}, "Its tensor 'state.z' is"),
        ({"state.m": np.full((3, 5), np.nan, "f4")}, "not_finite: Row 0"),
        ({"embedding": np.full((3, 5), np.inf, "f4")}, "not_finite: Row 0"),
        ({"write_times": np.array([1, 0, 1])}, "Row 1 (counting from 0) has the write time 0"),
        ({"key_lengths": np.array([1, 1, 7], "i4")}, "invalid_key: Row 0"),
        ({"key_lengths": np.array([0, -2, 11], "i4")}, "Row 1 (counting from 0) has a key that"),
        ({"key_lengths": np.array([0, 2, 8], "i4")}, "Row 2 (counting from 0) has a key that"),
        ({"key_lengths": np.array([0, 2, 6], "i4")}, "add up to less"),
    ],
)
def test_an_edited_export_is_refused(files, edit, expected):
    path = files.export("safetensors", TRAINED, [rows_of(TRAINED, KEYS["string"], VALUES)])
    with safe_open(path, "numpy") as file:
        entries = file.metadata() | load_file(path) | edit
    metadata = {name: entry for name, entry in entries.items() if isinstance(entry, str)}
    tensors = {name: entry for name, entry in entries.items() if name not in metadata}
    assert expected in files.refusal("safetensors", save(tensors, metadata))


@pytest.mark.parametrize("key", KEYS)
def test_an_export_saved_again_by_the_library_keeps_its_keys(files, key):
    spec = TableSpec(dim=5, key=key, rows=3 if key == "index" else None)
    saved = save(load_file(files.export("safetensors", spec, [rows_of(spec, KEYS[key], VALUES)])))
    table = files.read("safetensors", saved)
    assert table.contents.key == key
    assert table.rows == dict(zip(KEYS[key], VALUES.tolist(), strict=True))


def test_keys_stay_with_their_rows_across_batches(files):
    values, keys = random_floats(5000, 1024), np.arange(5000, 0, -1, dtype=np.int32)
    table = files.read("safetensors", save({"keys": keys, "weight": values}))
    assert len(table.pieces) > 1
    assert table.keys == keys.tolist()
    np.testing.assert_array_equal(table.values, values)


def test_keys_under_another_name_must_be_chosen(files):
    saved = save({"item_ids": np.array([7, 9, 8]), "weight": VALUES})
    assert "or 'item_ids'. Set `key_column`" in files.refusal("safetensors", saved)
    assert files.read("safetensors", saved, key_column="item_ids").keys == [7, 9, 8]


@pytest.mark.parametrize(
    ("tensors", "expected"),
    [
        ({"keys": np.array([7, 9])}, "holds 2 of I64, and the matrix has 3 rows"),
        ({"keys": np.array([7.0, 9.0, 8.0])}, "holds 3 of F64"),
        ({"key_lengths": np.ones(3, np.int32)}, "U8 key_text"),
    ],
)
def test_keys_that_do_not_fit_the_matrix_are_refused(files, tensors, expected):
    assert expected in files.refusal("safetensors", save(tensors | {"weight": VALUES}))
