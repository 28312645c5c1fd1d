"""Which tables `tpu-embed import` finds in what real jobs write."""

from app.cli.layouts import tables_in_folder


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
