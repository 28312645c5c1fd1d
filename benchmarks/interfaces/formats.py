"""Each import and export through the client, beside a library that only reads or writes the file.

An import also uploads the file, indexes its keys and makes the table durable. So the peer of an
import saves what it read, and both peers sync their file.
"""

import os
import time
from functools import partial
from itertools import count

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import safetensors.numpy
from gensim.models import KeyedVectors
from tpu_embedding_client import Client

from benchmarks.harness import servers
from benchmarks.harness.data import random_keys, random_rows
from benchmarks.harness.report import in_turns, row, timed

DIM = 96
SMALL, LARGE, LARGE_TEXT = 700, 400_000, 60_000


def words(rows):
    return [f"word{n}" for n in range(len(rows))]


def write_npy(path, rows):
    np.save(path, rows)


def write_safetensors(path, rows):
    safetensors.numpy.save_file({"keys": random_keys(len(rows)), "embedding": rows}, path)


def write_parquet(path, rows):
    lists = pa.FixedSizeListArray.from_arrays(rows.ravel(), DIM)
    table = pa.table({"key": random_keys(len(rows)), "embedding": lists})
    pq.write_table(table, path, compression="none", use_dictionary=False)


def columns(keys, rows):
    return pa.table([keys, *rows.T], ["key", *(f"v{n}" for n in range(DIM))])


def write_wide_parquet(path, rows):
    pq.write_table(columns(random_keys(len(rows)), rows), path, use_dictionary=False)


def write_csv(path, rows):
    pyarrow.csv.write_csv(columns(random_keys(len(rows)), rows), path)


def write_jsonl(path, rows):
    pairs = zip(random_keys(len(rows)).tolist(), rows.astype(float).round(8).tolist(), strict=True)
    lines = [{"key": key, "embedding": values} for key, values in pairs]
    path.write_bytes(msgspec.json.Encoder().encode_lines(lines))


def write_word2vec(path, rows):
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    pyarrow.csv.write_csv(columns(words(rows), rows), path, options)


def write_word2vec_binary(path, rows):
    records = (b"word%d %b\n" % (n, values.tobytes()) for n, values in enumerate(rows))
    path.write_bytes(b"%d %d\n" % rows.shape + b"".join(records))


def read_word2vec(path):
    options = pyarrow.csv.ReadOptions(autogenerate_column_names=True)
    pyarrow.csv.read_csv(path, options, pyarrow.csv.ParseOptions(delimiter=" "))


# The file's name, its large size, how it is written, how the peer reads it, and the peer.
FILES = (
    ("rows.npy", LARGE, write_npy, np.load, "NumPy"),
    ("rows.safetensors", LARGE, write_safetensors, safetensors.numpy.load_file, "safetensors"),
    ("rows.parquet", LARGE, write_parquet, pq.read_table, "pyarrow"),
    ("wide.parquet", LARGE, write_wide_parquet, pq.read_table, "pyarrow"),
    ("rows.csv", LARGE_TEXT, write_csv, pyarrow.csv.read_csv, "pyarrow"),
    ("rows.jsonl", LARGE_TEXT, write_jsonl, pyarrow.json.read_json, "pyarrow"),
    ("rows.vec", LARGE_TEXT, write_word2vec, read_word2vec, "pyarrow"),
    (
        "rows.bin",
        LARGE,
        write_word2vec_binary,
        partial(KeyedVectors.load_word2vec_format, binary=True),
        "Gensim",
    ),
)
EXPORTED = ("rows.npy", "rows.safetensors", "rows.parquet", "rows.vec")


def write_durably(write, path, rows):
    write(path, rows)
    with path.open("rb") as file:
        os.fsync(file)


def compare(work, ours, theirs, beside, rows):
    def rested(side):
        time.sleep(0.05)  # Deleted tables are freed in the background.
        return timed(side)

    seconds = in_turns(partial(rested, ours), partial(rested, theirs), rounds=3)
    row(work, *(len(rows) / s for s in seconds), "rows/s", beside=beside)


def measure(client, path, rows, write, read, beside):
    engines, copy = (f"e{n}" for n in count()), path.with_stem("copy")
    write_durably(write, path, rows)

    def ours():
        assert client.import_table(next(engines), "t", path).rows == len(rows)

    def theirs():
        read(path)
        write_durably(write_npy, path.with_name("saved.npy"), rows)

    compare(f"Import {len(rows):,} x {DIM}, {path.name}", ours, theirs, beside, rows)
    if path.name in EXPORTED:
        sides = (
            partial(client.export_table, "e0", "t", copy),
            partial(write_durably, write, copy, rows),
        )
        compare(f"Export {len(rows):,} x {DIM}, {path.name}", *sides, beside, rows)
    for engine in client.list_engines().engines:
        client.delete_engine(engine.name)


def main():
    with servers.embed_server(pinned=False) as server, Client(server.url) as client:
        for name, large, *peer in FILES:
            for size in (SMALL, large):
                with servers.scratch_folder() as folder:
                    measure(client, folder / name, random_rows(size, DIM), *peer)
