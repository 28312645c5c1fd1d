"""Many tables in one import, from local files."""

import gzip
import io

import numpy as np
import pytest
import safetensors.numpy
from tpu_embedding_client import Conflict, ImportedTable, Invalid

from tests.api.files import parquet
from tests.support.relay import Relay, lose_reply


def test_files_folders_and_deletes(client, engine, tmp_path):
    (parts := tmp_path / "words").mkdir()
    (parts / 'part-10 "é".csv.gz').write_bytes(gzip.compress(b"a,3,3\n"))
    (parts / "part-2.csv").write_text("a,1,1\nb,2,2\n")
    (parts / ".part-2.csv.crc").write_text("junk")
    (tmp_path / "gone").write_bytes(parquet(key=[7]))
    rows = {"file": io.BytesIO(b"5,5,6\n"), "format": "csv", "delete_file": tmp_path / "gone"}
    tables = {"string": parts, "int64": rows}

    (parts / "_temporary").mkdir()
    with pytest.raises(Invalid, match=r"'string\.file/' still holds '_temporary'"):
        client.import_tables(engine, {"string": parts})
    (parts / "_temporary").rmdir()
    done = client.import_tables(engine, tables, mode="upsert", label="1", if_label=None)
    assert (done.label, done.tables["int64"]) == ("1", ImportedTable(1, 1, []))
    assert (client.min_version, client.get_engine(engine).label) == (done.version, "1")
    assert client.lookup(engine, "int64", [7, 3, 5]).tolist() == [[0, 0], [3, 4], [5, 6]]
    assert client.lookup(engine, "string", ["a", "b"]).tolist() == [[3, 3], [2, 2]]
    with pytest.raises(Conflict, match="label '1'"):
        client.import_tables(engine, {}, label="2", if_label=None)
    assert client.wait(client.start_import_tables(engine, {}, label="2")).label == "2"
    with pytest.raises(TypeError, match="not both"):
        client.import_tables(engine, {"a": parts, "b": {"delete_source": "gone"}})


def test_a_checkpoint_is_sent_once_and_a_lost_reply_applies_it_once(
    connect, server, name, tmp_path
):
    weights = {table: np.full((2, 2), at, np.float32) for at, table in enumerate("abc")}
    safetensors.numpy.save_file(weights, path := tmp_path / "model.safetensors")
    tables = {table: {"file": path, "tensor": table, "placement": "host"} for table in weights}
    reports, size = [], path.stat().st_size
    with Relay(server.port) as relay:
        relay.on_next(b"POST /v1/", lose_reply)
        client = connect(f"http://127.0.0.1:{relay.port}")
        done = client.import_tables(
            name, tables, label="1", if_label=None, progress=lambda *sent: reports.append(sent)
        )
        assert reports == [(size, size)] * 2
        assert client.get_engine(name).version == done.version
        assert client.lookup(name, "c", [1]).tolist() == [[2, 2]]


def test_a_large_delta_out_of_order_is_not_sent(client, engine, tmp_path):
    with (path := tmp_path / "rows.npy").open("wb") as file:
        file.truncate(64 << 20)
    with pytest.raises(Conflict, match="no label"):
        client.import_tables(engine, {"t": path}, label="2", if_label="1", progress=pytest.fail)


def test_a_table_may_be_an_open_file_alone(client, engine, tmp_path):
    (path := tmp_path / "rows.csv").write_text("5,5,6\n")
    with path.open("rb") as file:
        assert (
            client.import_tables(engine, {"int64": file}, mode="upsert").tables["int64"].rows == 1
        )


def test_a_folder_whose_job_has_written_no_part_is_named(client, engine, tmp_path):
    (tmp_path / "10h/_temporary").mkdir(parents=True)
    for table in ({"file": tmp_path / "10h"}, {"delete_file": tmp_path / "10h"}):
        with pytest.raises(ValueError, match="10h' holds no parts"):
            client.import_tables(engine, {"int64": table})
