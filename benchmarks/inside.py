"""Samples and lists of keys at 1M and 10M rows, and what a lookup waits beside them."""

import itertools
from functools import partial

from benchmarks.harness import servers
from benchmarks.harness.data import random_keys, random_rows
from benchmarks.harness.report import figure, median_seconds, row, timed
from benchmarks.stalls import probing

SIZES, DIM = (1_000_000, 10_000_000), 64
PATH = "/v1/engines/e/tables"


def fetch(server, table, route):
    with server.http.stream("GET", f"{PATH}/{table}/{route}") as reply:
        reply.raise_for_status()
        for _ in reply.iter_raw():
            pass


def compare(server, work, route):
    small, large = (
        1000 * median_seconds(lambda _, rows=rows: fetch(server, rows, route)) for rows in SIZES
    )
    row(f"  {work}", large, small, "ms at 10M", beside="at 1M")


def samples(server):
    for route, size in itertools.product(("keys", "stats"), (100, 10_000, 100_000)):
        compare(server, f"{route} of {size:,}", f"{route}?sample={size}")


def delete_most(server, rows):
    """All but one row in ten."""
    keys = random_keys(rows).reshape(-1, 10)[:, 1:].ravel()
    for first in range(0, len(keys), 500_000):
        delete = {str(rows): {"keys": keys[first : first + 500_000].tolist()}}
        server.call("POST", "/v1/engines/e/update", {"delete": delete})


def beside_lookups(server, placement):
    for route in ("keys", "keys?sample=10000", "stats", "stats?sample=1000000"):
        with probing(server, f"  beside {route} of 10M, five times", placement):
            for _ in range(5):
                fetch(server, SIZES[-1], route)


def whole_lists():
    with servers.embed_server(pinned=False) as server:
        for key in ("int64", "string"):
            for rows in SIZES:
                keys = random_keys(rows)
                keys = [f"user:{key}" for key in keys.tolist()] if key == "string" else keys
                servers.load_table(server, "e", f"{key}{rows}", keys, random_rows(rows, 1), key=key)
                servers.settle(server.process.pid)
                seconds = min(
                    timed(partial(fetch, server, f"{key}{rows}", "keys")) for _ in range(3)
                )
                figure(f"All of {rows:,} {key} keys", f"{seconds:.3f} s")
            with probing(server, "  beside that"):
                fetch(server, f"{key}{rows}", "keys")


def main():
    for placement in ("host", "device"):
        with servers.embed_server(pinned=False) as server:
            for rows in SIZES:
                table = str(rows), random_keys(rows), random_rows(rows, DIM)
                servers.load_table(server, "e", *table, placement=placement)
            del table
            servers.settle(server.process.pid)
            figure(f"Samples on {placement}", "")
            samples(server)
            beside_lookups(server, placement)
            if placement == "host":
                for rows in SIZES:
                    delete_most(server, rows)
                servers.settle(server.process.pid)
                figure("After nine rows in ten are deleted", "")
                samples(server)
    whole_lists()


if __name__ == "__main__":
    main()
