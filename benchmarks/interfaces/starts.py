"""How long the commands, the server and a server's first imports take to get going."""

import subprocess
import sys
from functools import partial

from tpu_embedding_client import Client

from benchmarks.harness import servers
from benchmarks.harness.data import random_keys, random_rows
from benchmarks.harness.report import in_turns, row, timed
from benchmarks.interfaces.formats import DIM, FILES, SMALL


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return timed(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL))


def compare(work, ours, theirs, beside, rounds=5):
    seconds = in_turns(ours, theirs, rounds=rounds)
    row(work, *(1000 * s for s in seconds), "ms", beside=beside)


def commands(url, folder):
    """Beside an interpreter that loads only what no command of that kind could do without."""
    file = folder / "rows.npy"
    for arguments, needed in (
        (["--help"], "click"),
        (["ls", "--url", url], "click, pycurl"),
        (["lookup", "--url", url, "e/t", 7], "click, pycurl, numpy"),
        (["import", "--url", url, "--mode", "replace", file, "e/u"], "click, pycurl"),
    ):
        sides = partial(python, "-m", "app", *arguments), partial(python, "-c", f"import {needed}")
        compare(f"tpu-embed {arguments[0]}", *sides, f"import {needed}")


def to_ready():
    starting = servers.embed_server(pinned=False)
    try:
        return timed(starting.__enter__)
    finally:
        starting.__exit__(None, None, None)


def first_imports(client, paths):
    """Each format's first import in this server's life, beside its second."""
    for number, path in enumerate(paths):
        first, second = (
            1000 * timed(partial(client.import_table, "e", f"t{number}{turn}", path))
            for turn in "ab"
        )
        row(f"The first import of {path.name}", first, second, "ms", beside="the second")


def main():
    rows = random_rows(SMALL, DIM)
    with servers.scratch_folder() as folder:
        paths = [folder / name for name, *_ in FILES]
        for path, (_, _, write, *_) in zip(paths, FILES, strict=True):
            write(path, rows)
        with servers.embed_server(pinned=False) as server, Client(server.url) as client:
            client.create_engine(
                "e", {"t": {"dim": DIM, "optimizer": {"type": "adam", "learning_rate": 0.1}}}
            )
            client.upsert("e", "t", random_keys(SMALL), rows)
            paths.append(folder / "with-adam.safetensors")
            client.export_table("e", "t", paths[-1])
            commands(server.url, folder)
        with servers.embed_server(pinned=False) as server, Client(server.url) as client:
            first_imports(client, paths)
    bare = partial(python, "-c", "import jax, numba; jax.devices('cpu')")
    compare("The server's start to ready", to_ready, bare, "JAX and Numba", rounds=3)
