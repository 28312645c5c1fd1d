"""What the client makes of the file that it is given."""

import gzip
import io

import pytest
from tpu_embedding_client import Invalid

TEXT = b"1,1,2\n2,3,4\n"


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def test_gzip_is_told_by_the_content_and_the_format_by_the_name(client, name, tmp_path):
    (packed := tmp_path / "rows.csv.gz").write_bytes(gzip.compress(TEXT))
    (misnamed := tmp_path / "plain.csv.GZ").write_bytes(TEXT)
    with gzip.open(packed) as opened:
        for at, file in enumerate([packed, misnamed, opened, Pipe(packed.read_bytes())]):
            format = "csv" if isinstance(file, Pipe) else None
            client.import_table(name, f"t{at}", file, format=format, placement="host")
            assert client.lookup(name, f"t{at}", [1, 2]).tolist() == [[1, 2], [3, 4]]


def test_a_file_that_is_still_being_written_is_not_loaded(client, engine, tmp_path):
    (path := tmp_path / "rows.csv").write_bytes(TEXT)

    def append(sent, _):
        if sent == len(TEXT):
            path.write_bytes(TEXT + b"5,5,6")

    with pytest.raises(ValueError, match="changed while it was sent"):
        client.import_table(engine, "int64", path, mode="replace", progress=append)
    assert client.lookup(engine, "int64", [7]).tolist() == [[1, 2]]


def test_damage_early_in_a_long_upload_is_reported_as_such(client, name):
    file = io.BytesIO(gzip.compress(TEXT) + b"junk" * (8 << 20))
    with pytest.raises(Invalid, match="other bytes after"):
        client.import_table(name, "t", file, format="csv")
