"""Made `data/` and `expected.json`: `python -m tests.durability.format_1.make`.

They stand for the folders that users have. Never make them again: for a new format, copy this
script to a folder of its own.
"""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.durability.helpers import create, everything, import_csv, restore, update
from tests.support.server import Server

HERE = Path(__file__).parent
KEYS = {
    "int64": [-(2**63), 0, 7, 2**53 + 1],
    "uint64": [0, 1, 2**63, 2**64 - 1],
    "string": ["", "ana", "my name", "żółw"],
    "index": [0, 1, 2, 3],
}
TRAINED = {
    "sgd": "index",
    "adagrad": "uint64",
    "rowwise_adagrad": "int64",
    "adam": "string",
    "ftrl": "int64",
}
FROZEN = {"float32": "uint64", "bfloat16": "string", "float16": "int64", "int8": "index"}


def rows(key_type, seed):
    keys = [key for at, key in enumerate(KEYS[key_type]) if at != seed % 4]
    return {"keys": keys, "values": [[0.1 * seed - at, 0.3 * at + seed] for at in range(3)]}


def train(server, seed, key=None):
    body = {
        "upsert": {dtype: rows(key_type, seed) for dtype, key_type in FROZEN.items()},
        "gradients": {name: rows(key_type, seed) for name, key_type in TRAINED.items()},
    }
    return update(server, "recs", body, key)


def spec(key_type, **fields):
    return {"dim": 2, "key": key_type, **({"rows": 5} if key_type == "index" else {}), **fields}


def write_history(server):
    tables = {dtype: spec(key_type, dtype=dtype) for dtype, key_type in FROZEN.items()}
    for name, key_type in TRAINED.items():
        tables[name] = spec(key_type, optimizer={"type": name, "learning_rate": 0.1})
    tables["ftrl"] |= {"initializer": {"type": "uniform"}, "max_rows": 9, "when_full": "evict"}
    create(server, "recs", **tables, dropped=spec("int64"))
    create(server, "gone", t=spec("int64"))
    server.call("PUT", "/v1/aliases/live", {"engine": "recs"})
    server.call("PUT", "/v1/aliases/stale", {"engine": "gone"})
    train(server, 1)
    train(server, 2)
    pinned = server.call("POST", "/v1/snapshots")["version"]

    reply = train(server, 3, key="remembered")
    deleted = {"adam": {"keys": ["ana"]}, "ftrl": {"keys": [7]}, "sgd": {"keys": [1]}}
    update(server, "recs", {"delete": deleted})
    server.call("PATCH", "/v1/engines/recs/tables/adagrad", {"ttl_seconds": 1e10})
    server.call("DELETE", "/v1/engines/recs/tables/dropped")
    import_csv(server, "recs", "imported", "a,1,2\nb,3,4\n")
    import_csv(server, "recs", "adam", "loaded,5,6\n", "upsert")
    restore(server, "back", "gone", pinned)
    server.call("DELETE", "/v1/aliases/stale")
    server.call("DELETE", "/v1/engines/gone")
    server.call("PUT", "/v1/aliases/previous", {"engine": "back"})
    create(server, "late", t=spec("index", optimizer={"type": "adam", "learning_rate": 1}))
    return {"pinned": pinned, "reply": reply, "stored": everything(server)}


def main():
    with TemporaryDirectory() as scratch:
        with Server(Path(scratch, "data")) as server:
            expected = write_history(server)
        left_out = shutil.ignore_patterns("compiled", "scratch", "lock")
        shutil.copytree(server.data_dir, HERE / "data", ignore=left_out)
        with server:
            train(server, 4)
            expected["trained"] = everything(server, times=False)
    (HERE / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
