"""Small calls on an engine whose one table is `t`."""

import io

import numpy as np

DIM = 8
ADAGRAD = {"type": "adagrad", "learning_rate": 0.1}


def random_rows(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, DIM)).astype(np.float32)


def create(server, engine, status=201, **spec):
    tables = {"t": {"dim": DIM, "placement": "device", **spec}}
    return server.call("PUT", f"/v1/engines/{engine}", {"tables": tables}, status)


def update(server, engine, part, keys, rows):
    body = {part: {"t": {"keys": list(keys), "values": rows.tolist()}}}
    return server.call("POST", f"/v1/engines/{engine}/update", body)


def lookup(server, engine, keys, **feature):
    body = {"features": {"t": {"keys": list(keys), **feature}}}
    found = server.call("POST", f"/v1/engines/{engine}/lookup", body)
    return np.array(found["features"]["t"]["values"], np.float32)


def import_matrix(server, engine, rows):
    file = io.BytesIO()
    np.save(file, rows)
    path = f"/v1/engines/{engine}/tables/t/import?format=npy&placement=device"
    reply = server.http.post(path, content=file.getvalue())
    assert reply.status_code == 200, reply.text
