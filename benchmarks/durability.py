"""What durability costs: restarts, snapshots under writes, and growth under lookups."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.harness import servers
from benchmarks.harness.data import random_keys, random_rows
from benchmarks.harness.load import replay
from benchmarks.harness.report import figure, in_turns, row
from benchmarks.harness.servers import upsert_body
from benchmarks.harness.writer import writing
from benchmarks.writes import UPDATE, lookups, upserts
from tests.support.server import memory_bytes


def snapshot_under_writes(server, keys):
    pid = server.process.pid
    servers.reset_peak_memory(pid)
    before = memory_bytes(pid)
    with writing(server.port, upserts(keys)) as seconds:
        server.call("POST", "/v1/snapshots")
    more = memory_bytes(pid, "VmHWM") / before - 1
    slowest = f"{1000 * max(seconds):.0f} ms, of {len(seconds):,} in {sum(seconds):.1f} s"
    figure("The slowest write during a snapshot of 5M rows", slowest, "< 100 ms")
    figure("  more memory", f"{more:.1%}", "<= 20%")


def seconds_to_ready(server):
    """From the chips' start, which leaves out Python's imports and their noise."""
    server.spawn().wait_listening().wait_ready()
    times = {r["message"].split()[0]: np.datetime64(r["time"][:-6]) for r in server.records}
    return (times["Ready"] - times["initialized"]) / np.timedelta64(1, "s")


def restart(server):
    version = server.call("POST", "/v1/snapshots")["version"]
    folder = max(Path(server.data_dir, "snapshots").glob(f"snapshot-{version:012}-*"))
    with servers.embed_server(pinned=False) as empty:
        empty.stop()
        empty_start = seconds_to_ready(empty)

    def evict(cached):
        for path in () if cached else folder.iterdir():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def ours(cached):
        server.stop()
        evict(cached)
        return seconds_to_ready(server) - empty_start

    def read_files(cached):
        evict(cached)
        # As long as a start takes. A hypervisor may take freed pages back meanwhile, from both.
        time.sleep(3)
        began = time.perf_counter()
        held = [path.read_bytes() for path in folder.iterdir()]
        assert held
        return time.perf_counter() - began

    for cached, where in ((False, "on disk"), (True, "in the page cache")):
        seconds = in_turns(lambda c=cached: ours(c), lambda c=cached: read_files(c), rounds=3)
        row(f"Restart with 5M rows {where}", *seconds, "s", "<= 3x", beside="reading")


def growth():
    keys, rows, marks = random_keys(10_000_000), random_rows(50_000), []
    with servers.embed_server(pinned=False) as server, ThreadPoolExecutor() as threads:
        server.call("PUT", "/v1/engines/bench", {"tables": {"t": {"dim": 64}}})

        def grow():
            began = time.perf_counter()
            for first in range(0, len(keys), 10_000):
                body = upsert_body("t", keys[first : first + 10_000], rows[:10_000])
                server.http.post(
                    UPDATE, content=body, headers=servers.MESSAGEPACK
                ).raise_for_status()
                marks.append(time.perf_counter() - began)

        requests, growing, slowest = [(r, None) for r in lookups(keys)], threads.submit(grow), 0
        while not growing.done():
            slowest = max(slowest, *replay(server.port, requests, 1, rate=500).latencies_ms)
        growing.result()
    first = marks[len(marks) // 2 - 1]
    row("Growing from 5M to 10M rows", marks[-1] - first, first, "s", "about 1x", beside="0 to 5M")
    figure("  the slowest lookup meanwhile", f"{slowest:.0f} ms", "< 100 ms")


def main():
    keys = random_keys(5_000_000)
    with servers.embed_server(pinned=False) as server:
        servers.load_table(server, "bench", "t", keys, random_rows(len(keys)))
        servers.settle(server.process.pid)
        restart(server)
        snapshot_under_writes(server, keys)
    growth()


if __name__ == "__main__":
    main()
