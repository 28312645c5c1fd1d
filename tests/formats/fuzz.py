"""Fuzzes one import format with atheris, which is installed separately.

    python -m tests.formats.fuzz csv -max_total_time=120

Any bytes must give a sound table or one of our own errors. Keep each finding in
tests/formats/test_fuzz_findings.py.
"""

import importlib
import sys
import tempfile
from pathlib import Path

import atheris
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tpu.engine.keys import Keys
from tpu.engine.optimizers import OPTIMIZERS
from tpu.engine.rows import Rows
from tpu.engine.spec import TableSpec
from tpu.errors import Invalid, TooLarge

with atheris.instrument_imports(include=["app"]):
    from app import formats
    from app.formats.common import assembly, spark  # noqa: F401

    for name in formats.IMPORT_FORMATS:
        importlib.import_module(f"app.formats.{name.replace('-', '_')}")


OPTIONS = [
    formats.ReadOptions(),
    formats.ReadOptions(key="index"),
    formats.ReadOptions(key="uint64", dim=2),
    formats.ReadOptions(key="string", max_key_bytes=4),
    formats.ReadOptions(key_column="key", value_column="v"),
    formats.ReadOptions(key="string", dim=2, keeps_totals=True, expects_no_rows=True),
    formats.ReadOptions(encoding="latin-1", dim=1),
    formats.ReadOptions(encoding="utf-16"),
]
"""An input's first byte picks one."""

SEEDS = {
    "csv": [
        b'Title\n,key,0,1\n0,"a ""b""",0.5,-1\r\n1,c,2,1e3,\n',
        b'key;v\n1;"[1. 2.\n 3.]"\n2;[4,5,6]\n',
        b"1,0.50,1.25\n2,1.50,2.25\nTotal,2.00,3.50\n3,0.10,0.20\n4,0.30,0.40\n5,0.50,0.60",
        b'"a,b",1,"2"\n" c" , 3, "4"\n',
        b"1\t0,5\t2\n2\t1,5\t3\n",
    ],
    "jsonl": [
        b'{"key": "a\\u00e9", "v": [0.5, -1]}\n{"key": 7, "v": "[1 2]"}\n',
        b'{"v": {"type": 1, "values": [1e3]}}\n',
        b'{"v": {"type": 0, "size": 3, "indices": [0, 2], "values": [4, 5]}}\n{"v": [1, 2, 3]}',
    ],
    "word2vec": [b"Title\n2 2\na 0.5 -1 \nmy name 2 1e3\n", b"1 0.5\n2 1.5"],
    "word2vec-binary": [b"2 1\n1 \0\0\x80?\n\xc3\xa9 \0\0\0@"],
}


def exported(format: str, path: Path) -> list[bytes]:
    values = np.ones((2, 2), np.float32)
    trained = TableSpec(dim=2, key="string", optimizer=OPTIMIZERS["adagrad"](learning_rate=1.0))
    tables = [(TableSpec(dim=2, key="index", rows=2), Rows(Keys(np.arange(2)), values), 0)]
    if format != "npy":
        keys = Keys.from_strings(["a", "b"])
        tables.append((trained, Rows(keys, values, {"accumulator": values}, np.array([1, 2])), 2))
    files = []
    for spec, rows, size in tables:
        export = formats.Export(
            spec=spec, rows=2, steps=1, key_text_bytes=size, pieces=iter([rows])
        )
        formats.write(format, path, export)
        files.append(path.read_bytes())
    if format == "parquet":
        vectors = pa.array([(0, 3, [0, 2], [4, 5]), (1, None, None, [1, 2, 3])], spark.VECTOR)
        pq.write_table(pa.table({"v": vectors}), path, compression="none", store_schema=False)
        files.append(path.read_bytes())
    if format == "safetensors":  # The same files, no longer marked as exports.
        files += [file.replace(b"format_version", b"something_else") for file in files]
    return files


def check(format: str, path: Path, data: bytes) -> None:
    path.write_bytes(data[1:])
    try:
        contents = formats.read(format, [path], OPTIONS[sum(data[:1]) % len(OPTIONS)])
        for piece in contents.pieces:
            assert piece.values.shape == (len(piece.keys), contents.row_format.width)
            assert np.isfinite(contents.row_format.decode(piece.values)).all()
            keys = piece.keys.to_list(contents.key)
            if contents.key == "index":
                assert min(keys) >= 0 and max(keys) < contents.rows
    except (Invalid, TooLarge) as refusal:
        assert len(refusal.message.encode()) < 10_000


def main() -> None:
    program, format, *flags = sys.argv
    with tempfile.TemporaryDirectory() as scratch:
        path, corpus = Path(scratch, "input"), Path(scratch, "corpus")
        corpus.mkdir()
        for number, seed in enumerate(SEEDS.get(format) or exported(format, path)):
            for option in range(len(OPTIONS)):
                (corpus / f"{number}-{option}").write_bytes(bytes([option]) + seed)
        atheris.Setup([program, str(corpus), *flags], lambda data: check(format, path, data))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
