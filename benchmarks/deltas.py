"""A delta of 1% of 26 tables, beside importing them whole."""

import itertools
import statistics

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from tpu_embedding_client import Client

from benchmarks.harness import servers
from benchmarks.harness.data import random_keys, random_rows
from benchmarks.harness.report import figure, row, timed

TABLES, DIM, ROUNDS, DELTAS_A_ROUND = 26, 64, 3, 5


def write_rows(path, keys, seed):
    lists = pa.FixedSizeListArray.from_arrays(random_rows(len(keys), DIM, seed).ravel(), DIM)
    pq.write_table(pa.table({"key": keys, "embedding": lists.cast(pa.list_(pa.float32()))}), path)


def write_files(folder, rows):
    """Each delta writes 1% of each table, a tenth of that new, and deletes as many as are new."""
    each = rows // TABLES
    written, new = each // 100, each // 1000
    for table in range(TABLES):
        keys = random_keys(each, table)
        write_rows(folder / f"whole-{table}.parquet", keys, table)
        touched = np.random.default_rng(table).permutation(keys)
        for hour in range(DELTAS_A_ROUND):
            old, seed = touched[hour * written :][:written], (hour + 1) * TABLES + table
            keys = np.concatenate([old[new:], random_keys(new, seed)])
            write_rows(folder / f"{hour}-{table}.parquet", keys, seed)
            pq.write_table(pa.table({"key": old[:new]}), folder / f"{hour}-{table}.deletes")


def compare(server, client, folder, rows, *, uploads):
    labels = map(str, itertools.count())
    rows_in, deletes_in = ("file", "delete_file") if uploads else ("source", "delete_source")

    def measured(hour, **options):
        """Seconds, and the peak of memory above what the server held before."""
        tables = {}
        for table in range(TABLES):
            stem = f"{folder}/{hour}-{table}" if uploads else f"{hour}-{table}"
            deletes = {deletes_in: f"{stem}.deletes"} if options else {}
            tables[f"t{table}"] = {rows_in: f"{stem}.parquet"} | deletes
        servers.reset_peak_memory(server.process.pid)
        held = server.memory()
        seconds = timed(lambda: client.import_tables("e", tables, label=next(labels), **options))
        return seconds, server.memory("VmHWM") - held

    wholes, deltas = [], []
    for _ in range(ROUNDS):
        server.http.delete("/v1/engines/e")
        servers.settle(server.process.pid)
        wholes.append(measured("whole"))
        servers.settle(server.process.pid)
        for hour in range(DELTAS_A_ROUND):
            deltas.append(measured(hour, mode="upsert", if_label=client.get_engine("e").label))
    assert {table.rows for table in client.get_engine("e").tables.values()} == {rows // TABLES}
    times = (1000 * statistics.median(seconds for seconds, _ in runs) for runs in (deltas, wholes))
    work = "uploaded" if uploads else "from --import-root"
    row(f"  a delta of 1%, {work}", *times, "ms", "<= 0.1x", beside="whole")
    peak = max(nbytes for _, nbytes in deltas) / 1e6
    row("    its peak memory", peak, 4 * DIM * rows / 1e6, "MB", "no copy", beside="tables")


def main(sizes=(1_000_000, 10_000_000)):
    for rows in sizes:
        with (
            servers.scratch_folder() as folder,
            servers.embed_server("--import-root", folder, pinned=False) as server,
            Client(server.url) as client,
        ):
            write_files(folder, rows)
            figure(f"{TABLES} tables from Parquet, {rows:,} x {DIM} in all", "")
            for uploads in (False, True):
                compare(server, client, folder, rows, uploads=uploads)


if __name__ == "__main__":
    main()
