"""The files of keys that an import deletes."""

import gzip

import pandas as pd
import pyarrow as pa
import pytest

from tests.api.files import parquet
from tests.api.support import T_ROWS, refused


@pytest.mark.parametrize(
    ("content", "code", "says"),
    [
        (parquet(key=[1], why=["old"]), "invalid_file", "'key', 'why'"),
        (
            pd.DataFrame({"n": [1]}, pd.RangeIndex(1, name="id")).to_parquet(),
            "invalid_file",
            "'id'",
        ),
        (parquet(key=[1.0]), "invalid_file", "Floats round"),
        (parquet(key=[1, None]), "invalid_key", "Row 1"),
        (parquet(key=["007"]), "invalid_key", "'007'"),
        (parquet(key=[0, 4]), "key_out_of_range", "Key 4"),
        (parquet(key=[-1]), "key_out_of_range", "Key -1"),
        (parquet(key=[1])[:-9], "invalid_file", "Parquet"),
        (b"1\n2\n", "invalid_file", "whatever the table's `format`"),
        (b"", "invalid_file", "no bytes"),
    ],
    ids=range(10),
)
def test_a_bad_file_of_deletes_is_refused(plain, content, code, says):
    engine = plain.create_t()
    with engine.refuses(422, code, "tables.t.delete_source", says):
        engine.publish({"t": {"delete_source": "d"}}, {"d": content})


@pytest.mark.parametrize(
    ("files", "left"),
    [
        ({"d": pd.DataFrame({"id": [0, 1, 2, 4]}).iloc[[1, 3, 2]].to_parquet()}, [0, 3]),
        ({"d": pd.DataFrame(index=pd.RangeIndex(1, 4, 2, name="id")).to_parquet()}, [0, 2]),
        ({"d": parquet(id=pa.array(["1", "2"]).dictionary_encode())}, [0, 3]),
        ({"d": parquet(id=pa.array([3], pa.uint8()))}, [0, 1, 2]),
        ({"d": parquet(id=[])}, [0, 1, 2, 3]),
        ({"d.gz": gzip.compress(parquet(id=[0]))}, [1, 2, 3]),
        ({"d/0": parquet(id=[0]), "d/1": parquet(id=["2"]), "d/_SUCCESS": b""}, [1, 3]),
    ],
    ids=["pandas", "range", "categories", "narrow", "empty", "gzip", "folder"],
)
def test_deletes_are_read_as_their_writers_save_them(plain, files, left):
    engine = plain.create(t={"dim": 2})
    engine.upsert(range(4), T_ROWS)
    engine.publish({"t": {"delete_source": "d/" if len(files) > 1 else min(files)}}, files)
    assert engine.present(range(4)) == left


def test_deletes_alone_create_nothing(plain):
    tables, files = {"u": {"delete_source": "d"}}, {"d": parquet(key=[1])}
    with refused(404, "engine_not_found"):
        plain.engine().publish(tables, files)
    with refused(404, "table_not_found", "tables.u"):
        plain.create_t().publish(tables, files)
