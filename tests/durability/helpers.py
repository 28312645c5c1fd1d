"""A server's whole contents as comparable values, and what else these tests share."""

import json
import signal
import sqlite3
from contextlib import closing

import msgspec
import numpy as np
import safetensors.numpy

from app.store.journal.replies import Idempotency, Reply
from tests.support.server import wait_until

ADAM = {"type": "adam", "learning_rate": 0.1}
SGD = {"type": "sgd", "learning_rate": 1.0}
ASYNC = {"prefer": "respond-async"}


def exported(server, engine, table, times=True):
    """The version, and the table's spec, step count and every stored bit of each row, by key."""
    reply = server.http.get(f"/v1/engines/{engine}/tables/{table}/export?format=safetensors")
    assert reply.status_code == 200, reply.text
    data = reply.content
    metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
    tensors = dict(safetensors.deserialize(data))
    count = tensors["embedding"]["shape"][0]
    if "key_text" in tensors:
        text = bytes(tensors.pop("key_text")["data"])
        ends = np.frombuffer(tensors.pop("key_lengths")["data"], "<i4").cumsum().tolist()
        keys = [text[start:end].decode() for start, end in zip([0, *ends], ends, strict=False)]
    elif stored := tensors.pop("keys", None):
        keys = np.frombuffer(stored["data"], f"<{stored['dtype'][0].lower()}8").tolist()
    else:
        keys = range(count)
    assert len(set(keys)) == count
    if not times:
        tensors.pop("write_times", None)
    rows = {key: {} for key in keys}
    for name, tensor in tensors.items():
        digits = bytes(tensor["data"]).hex()
        size = len(digits) // max(count, 1)
        for at, row in enumerate(rows.values()):
            row[name] = digits[at * size : (at + 1) * size]
    contents = {"spec": json.loads(metadata["spec"]), "steps": int(metadata["steps"]), "rows": rows}
    return int(reply.headers["embed-version"]), contents


def floats(digits):
    return np.frombuffer(bytes.fromhex(digits), "<f4")


def tables_of(server, engine, times=True):
    names = server.call("GET", f"/v1/engines/{engine}")["tables"]
    return {name: exported(server, engine, name, times)[1] for name in names}


def everything(server, times=True):
    listed = server.call("GET", "/v1/engines")
    engines = {
        engine["name"]: {
            "version": engine["version"],
            "tables": tables_of(server, engine["name"], times),
        }
        | ({"label": engine["label"]} if engine["label"] else {})
        for engine in listed["engines"]
    }
    return listed | {"engines": engines}


def create(server, engine, **tables):
    return server.call("PUT", f"/v1/engines/{engine}", {"tables": tables})["version"]


def update(server, engine, body, key=None, **options):
    headers = {"idempotency-key": key} if key else {}
    return server.call("POST", f"/v1/engines/{engine}/update", body, headers=headers, **options)


def upsert(server, engine, keys, values, **options):
    return update(server, engine, {"upsert": {"t": {"keys": keys, "values": values}}}, **options)


def step(server, engine, keys, values, **options):
    return update(server, engine, {"gradients": {"t": {"keys": keys, "values": values}}}, **options)


def look_up(server, engine, keys, **fields):
    body = {"features": {"t": {"keys": keys}}, **fields}
    return server.call("POST", f"/v1/engines/{engine}/lookup", body)["features"]["t"]["values"]


def import_csv(server, engine, table, text, mode="replace", **options):
    path = f"/v1/engines/{engine}/tables/{table}/import?format=csv&mode={mode}"
    return server.call("POST", path, content=text, **options)


def restore(server, new, engine, version, **options):
    point = {"engine": engine, "version": version}
    return server.call("POST", f"/v1/engines/{new}/restore", point, **options)


def snapshot_versions(server, pinned):
    listed = server.call("GET", "/v1/snapshots")["snapshots"]
    return [one["version"] for one in listed if one["pinned"] == pinned]


def finished(server, operation):
    def outcome():
        described = server.call("GET", f"/v1/operations/{operation['id']}")
        return described if described["state"] != "running" else None

    return wait_until(outcome, "the operation")


def redate_replies(sql, when):
    """Stores every remembered reply as if it had been given at `when(its time)`."""
    for found, request, created_at, reply, _seal in sql("DELETE FROM replies RETURNING *"):
        reply = msgspec.msgpack.decode(reply, type=Reply)
        Idempotency(found[4:].decode(), request).remember(sql, reply, when(created_at))


def redate_replies_in(data_dir, when):
    with closing(sqlite3.connect(data_dir / "journal.sqlite")) as journal, journal:
        redate_replies(lambda text, *values: journal.execute(text, values).fetchall(), when)


def restart(server, *flags):
    """After a kill -9. Another process may have taken the old port, so it picks a new one."""
    server.kill()
    assert server.process.poll() in (0, 1, -signal.SIGKILL), server.log
    server.port, server.flags = 0, [str(flag) for flag in flags]
    return server.start()


def refusal(server):
    """What a server prints when it will not start."""
    server.port = 0
    assert server.spawn().wait_exit() == 1, server.log
    assert "Traceback" not in server.log, server.log
    return server.log.splitlines()[-1]
