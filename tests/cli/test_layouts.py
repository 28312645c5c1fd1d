"""Which tables `tpu-embed import` finds in what real jobs write."""

import numpy as np
import safetensors.numpy

from app.cli.layouts import tables_in_checkpoint, tables_in_folder

MATRIX = np.ones((3, 2), np.float32)


def tensors_by_table(path, *wanted):
    return {name: table["tensor"] for name, table in tables_in_checkpoint(path, wanted).items()}


def test_spark_gives_a_folder_the_name_of_a_file(tmp_path):
    for name in ("items.parquet", "items.deletes.parquet", "ads.v2"):
        (tmp_path / name).mkdir()
    assert tables_in_folder(tmp_path, knows_format=False) == {
        "ads.v2": {"file": tmp_path / "ads.v2"},
        "items": {
            "file": tmp_path / "items.parquet",
            "delete_file": tmp_path / "items.deletes.parquet",
        },
    }


def test_a_tied_embedding_is_read_from_the_tensor_that_was_kept(tmp_path, capsys):
    weights = {"head.weight": MATRIX, "head.bias": np.ones(3), "user_emb.weight": MATRIX}
    # As `safetensors.torch.save_model` writes it.
    metadata = {"format": "pt", "item_emb.weight": "head.weight"}
    safetensors.numpy.save_file(weights, path := tmp_path / "model.safetensors", metadata)
    expected = {"item_emb": "head.weight", "user_emb": "user_emb.weight"}
    assert tensors_by_table(path) == tensors_by_table(path, "*_emb.weight") == expected
    assert "floats: head.bias, head.weight." in capsys.readouterr().err


def test_a_compiled_model_has_the_tables_of_a_plain_one(tmp_path):
    weights = {"_orig_mod.users.weight": MATRIX, "tower._orig_mod.items.weight": MATRIX}
    safetensors.numpy.save_file(weights, path := tmp_path / "model.safetensors")
    assert tensors_by_table(path).keys() == {"users", "tower.items"}
