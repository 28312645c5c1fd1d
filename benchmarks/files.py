"""Imports, exports and the Python client, beside redis-py and Gensim."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import redis as redis_py
from gensim.models import KeyedVectors
from tpu_embedding_client import Client

from benchmarks.harness import servers
from benchmarks.harness.data import in_rotation, random_keys, random_rows
from benchmarks.harness.load import http_request, replay
from benchmarks.harness.report import beside_redis_and, figure, in_turns, median_seconds, row, timed

ROWS, GROUP = 2_000_000, 500_000


def write_parquet(path, count):
    schema = pa.schema({"key": pa.int64(), "embedding": pa.list_(pa.float32())})
    with pq.ParquetWriter(path, schema) as writer:
        for seed in range(count // GROUP):
            lists = pa.FixedSizeListArray.from_arrays(random_rows(GROUP, 64, seed).ravel(), 64)
            writer.write_table(
                pa.table([random_keys(GROUP, seed), lists], schema.names).cast(schema)
            )


def write_word2vec(path, count=400_000, dim=100):
    columns = [[f"word{n}" for n in range(count)], *random_rows(dim, count).round(6)]
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    with path.open("wb") as file:
        file.write(b"%d %d\n" % (count, dim))
        pyarrow.csv.write_csv(pa.table(columns, list(map(str, range(dim + 1)))), file, options)


def into_redis(connection, path):
    for batch in pq.ParquetFile(path).iter_batches(10_000):
        rows = batch["embedding"].flatten().to_numpy().view("V256").tolist()
        pipeline, pairs = (
            connection.pipeline(transaction=False),
            zip(batch["key"].to_pylist(), rows, strict=True),
        )
        pairs = list(pairs)
        for first in range(0, len(pairs), 1000):
            pipeline.mset(dict(pairs[first : first + 1000]))
        pipeline.execute()


def measured(server, work, what, table_bytes, held_bytes):
    """Prints the work's peak memory over an empty server's, and gives its seconds."""
    servers.settle(server.process.pid)
    servers.reset_peak_memory(server.process.pid)
    seconds = timed(work)
    peak = (server.memory("VmHWM") - held_bytes) / 1e6
    allowed = 1.3 * table_bytes / 1e6 + 300
    row(f"  peak memory, {what} ({seconds:.1f} s)", peak, allowed, "MB", "<= 1x", beside="allowed")
    return seconds


def parquet(folder, count):
    path = folder / "table.parquet"
    write_parquet(path, count)
    with (
        servers.embed_server("--import-root", folder, pinned=False) as server,
        Client(server.url) as client,
    ):
        empty, size = server.memory(), 256 * count

        def load(**options):
            assert client.import_table("e", "t", source=path.name, **options).rows == count

        figure(f"{count:,} x 64 from Parquet", "")
        measured(server, load, "import", size, empty)
        for name in ("out.safetensors", "out.parquet"):
            out = folder / name
            measured(server, lambda to=out: client.export_table("e", "t", to), name, size, empty)
            out.unlink()
        if count == ROWS:
            beside_redis(server, client, path, load)


def import_seconds(server, path):
    server.http.delete("/v1/engines/e")
    servers.settle(server.process.pid)
    with Client(server.url) as client:
        return timed(lambda: client.import_table("e", "t", source=path.name))


def beside_redis(server, client, path, load):
    with servers.redis_server() as redis, closing(redis_py.Redis("127.0.0.1", redis.port)) as peer:

        def theirs():
            peer.flushall()
            return timed(lambda: into_redis(peer, path))

        flags = "--import-root", path.parent
        with servers.embed_server(*flags, pinned=False, commit=servers.BASELINE) as baseline:
            ours, before = (partial(import_seconds, one, path) for one in (server, baseline))
            rates = [ROWS / seconds for seconds in in_turns(ours, theirs, before, rounds=3)]
        beside_redis_and(servers.BASELINE, "Import 2M x 64 from Parquet", rates, "rows/s", ">= 6x")

        keys = random_keys(GROUP)
        batches = [[keys[np.random.default_rng(n).integers(0, GROUP, 1000)]] for n in range(500)]

        def mget(some):
            return np.frombuffer(b"".join(peer.mget(some.tolist())), np.float32).reshape(-1, 64)

        np.testing.assert_array_equal(client.lookup("e", "t", batches[0][0]), mget(batches[0][0]))
        servers.settle(server.process.pid)
        calls = (
            in_rotation(f, batches) for f in (lambda some: client.lookup("e", "t", some), mget)
        )
        seconds = in_turns(*(lambda call=call: median_seconds(call) for call in calls))
        row(
            "The client's lookup of 1,000 keys",
            *(1 / s for s in seconds),
            "/s",
            ">= 1.5x",
            beside="redis-py",
        )

    requests = [(http_request("/v1/engines/e/lookup", servers.lookup_body("t", keys[:100])), None)]
    for mode in ("replace", "upsert"):
        with ThreadPoolExecutor() as threads:
            loading, slowest = threads.submit(load, mode=mode), 0
            while not loading.done():
                slowest = max(slowest, *replay(server.port, requests, 0.5, rate=500).latencies_ms)
            loading.result()
        figure(f"The slowest lookup during an import, {mode}", f"{slowest:.0f} ms")


def word2vec(folder):
    path = folder / "words.vec"
    write_word2vec(path)
    with servers.embed_server(pinned=False) as server, Client(server.url) as client:
        empty = server.memory()
        figure("400,000 x 100 from word2vec text", "")
        ours = measured(server, lambda: client.import_table("e", "t", path), "import", 160e6, empty)
    theirs = timed(lambda: KeyedVectors.load_word2vec_format(str(path)))
    row("Import word2vec text", 4e5 / ours, 4e5 / theirs, "rows/s", ">= 2x", beside="Gensim")


def main():
    with servers.scratch_folder() as folder:
        parquet(folder, ROWS)
        word2vec(folder)
        parquet(folder, 10 * ROWS)


if __name__ == "__main__":
    main()
