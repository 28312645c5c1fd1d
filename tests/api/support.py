"""A caller that knows only HTTP, and decodes with other libraries than the server's."""

import http.client
import itertools
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import ml_dtypes
import msgpack
import numpy as np

MSGPACK = {"content-type": "application/msgpack"}
SGD = {"type": "sgd", "learning_rate": 1.0}
ZEROS = {"type": "zeros"}
T_ROWS = [[1, 2], [3, 4], [5, 6], [7, 8]]
REPLY_DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}

_PACKED_AS = {"lengths": "<i4", "weights": "<f4", "values": "<f4", "vectors": "<f4"}
_numbers = itertools.count()


class Refused(Exception):
    def __init__(self, reply):
        super().__init__(f"{reply.status_code} {reply.text[:1000]}")
        assert reply.headers["content-type"] == "application/json"
        self.status, self.headers, error = reply.status_code, reply.headers, reply.json()["error"]
        self.code, self.message, self.field = error["code"], error["message"], error.get("field")


@contextmanager
def refused(status, code=None, field=None, says=""):
    try:
        yield
    except Refused as error:
        got = error.status, error.code, error.field
        assert got == (status, code or error.code, field or error.field), str(error)
        assert says in error.message, error.message
    else:
        raise AssertionError(f"the request succeeded, and should have got {status}")


def decoded(reply):
    if not reply.is_success:
        raise Refused(reply)
    if reply.headers["content-type"] == MSGPACK["content-type"]:
        return msgpack.unpackb(reply.content)
    return json.loads(reply.content, parse_constant=_not_json)


class Api:
    """`encoding` is `json`, `msgpack`, or `packed`: MessagePack with a bin wherever one fits."""

    def __init__(self, server, encoding="json", placement="host"):
        self.server, self.encoding, self.placement = server, encoding, placement
        self.made = []

    def send(self, method, path, body=None, headers=None):
        if self.encoding == "json":
            content, own = json.dumps(body, default=np.ndarray.tolist), {}
        else:
            body = packed(body) if self.encoding == "packed" else body
            content, own = msgpack.packb(body, default=np.ndarray.tolist), MSGPACK
        return self.server.http.request(
            method, path, content=None if body is None else content, headers=own | (headers or {})
        )

    def call(self, *request, **options):
        return decoded(self.send(*request, **options))

    def engine(self):
        """A handle only. Nothing is sent."""
        self.made.append(Engine(self, f"api-{next(_numbers)}"))
        return self.made[-1]

    def create(self, **tables):
        engine = self.engine()
        specs = {name: {"placement": self.placement} | spec for name, spec in tables.items()}
        self.call("PUT", engine.path, {"tables": specs})
        return engine

    def create_t(self, **spec):
        """An engine with one `index` table, `t`, that holds `T_ROWS`."""
        engine = self.create(t={"dim": 2, "key": "index", "rows": 4} | spec)
        engine.upsert(range(4), T_ROWS)
        return engine

    def held_engines(self):
        return {resource["name"] for resource in self.call("GET", "/v1/node")["resources"]}

    def clean_up(self):
        names = {engine.name for engine in self.made}
        for alias, engine in self.call("GET", "/v1/engines")["aliases"].items():
            if engine in names:
                self.call("DELETE", f"/v1/aliases/{alias}")
        for engine in self.made:
            self.send("DELETE", engine.path)


class Engine:
    """The short methods work on the table `t` unless they are told another."""

    def __init__(self, api, name):
        self.api, self.name, self.path = api, name, f"/v1/engines/{name}"

    def describe(self):
        return self.api.call("GET", self.path)

    def table(self, table="t"):
        return self.describe()["tables"][table]

    def patch(self, table="t", **fields):
        return self.api.call("PATCH", f"{self.path}/tables/{table}", fields)

    def lookup(self, features, **fields):
        reply = self.api.call("POST", f"{self.path}/lookup", {"features": features} | fields)
        for found in reply["features"].values():
            values = found["values"]
            assert isinstance(values, bytes) == (self.api.encoding != "json")
            if isinstance(values, bytes):
                values = np.frombuffer(values, REPLY_DTYPES[fields.get("dtype", "float32")])
            elif values:
                assert list(np.shape(values)) == found["shape"]
            found["values"] = np.array(values, np.float32).reshape(found["shape"])
        return reply

    def feature(self, keys, table="t", **fields):
        return self.lookup({table: {"keys": _listed(keys)} | fields})["features"][table]

    def rows(self, keys, table="t", **fields):
        return self.feature(keys, table, **fields)["values"].tolist()

    def present(self, keys, table="t"):
        missing = set(self.feature(keys, table)["missing"])
        return [key for at, key in enumerate(keys) if at not in missing]

    def update(self, headers=None, **parts):
        return self.api.call("POST", f"{self.path}/update", parts, headers)

    def upsert(self, keys, values, table="t"):
        return self.update(upsert={table: {"keys": _listed(keys), "values": values}})

    def delete(self, keys, table="t"):
        return self.update(delete={table: {"keys": _listed(keys)}})

    def step(self, keys, values, table="t", **fields):
        return self.update(gradients={table: {"keys": _listed(keys), "values": values} | fields})

    def search(self, table="t", **fields):
        return self.api.call("POST", f"{self.path}/search", {"table": table} | fields)

    def score(self, table="t", **fields):
        return self.api.call("POST", f"{self.path}/score", {"table": table} | fields)

    def load(self, content, format, table="t", headers=None, **parameters):
        path, parameters = f"{self.path}/tables/{table}/import", parameters | {"format": format}
        http = self.api.server.http
        return decoded(http.post(path, params=parameters, content=content, headers=headers))

    def publish(self, tables, files, headers=None, **fields):
        """An import of many tables, as a multipart body."""
        request = {"tables": tables} | fields
        if self.api.encoding == "json":
            first, accept = (None, json.dumps(request)), {}
        else:
            first = None, msgpack.packb(request), MSGPACK["content-type"]
            accept = {"accept": MSGPACK["content-type"]}
        parts = [("request", first), *((name, ("file", data)) for name, data in files.items())]
        path, headers = f"{self.path}/import", accept | (headers or {})
        return decoded(self.api.server.http.post(path, files=parts, headers=headers))

    def export(self, format, table="t"):
        path = f"{self.path}/tables/{table}/export"
        reply = self.api.server.http.get(path, params={"format": format})
        if not reply.is_success:
            raise Refused(reply)
        return reply

    @contextmanager
    def refuses(self, *expected, **more):
        """As `refused`, and the engine's version and sizes stay as they were."""
        before = self.describe()
        with refused(*expected, **more):
            yield
        assert self.describe() == before


def packed(value, name=None):
    if isinstance(value, dict):
        return {member: packed(inner, member) for member, inner in value.items()}
    if name in _PACKED_AS and isinstance(value, list | np.ndarray):
        return np.array(value, _PACKED_AS[name]).tobytes()
    if name == "candidates" and all(isinstance(keys, list) for keys in value):
        return [packed(keys, "keys") for keys in value]
    if name == "keys" and len(value) and all(type(key) is int for key in value):
        return np.array([key % 2**64 for key in value], "<u8").tobytes()
    return value


@contextmanager
def meanwhile(work, threads=2, pause_seconds=0.001):
    """Calls `work` over and over on other threads, at least once each, and raises what it does."""
    done = threading.Event()

    def repeat():
        work()
        while not done.wait(pause_seconds):
            work()

    with ThreadPoolExecutor(threads) as pool:
        running = [pool.submit(repeat) for _ in range(threads)]
        try:
            yield
        finally:
            done.set()
    for future in running:
        future.result()


def random_rows(random, count, dim=8):
    return random.normal(size=(count, dim)).astype(np.float32)


def _listed(keys):
    return keys.tolist() if isinstance(keys, np.ndarray) else list(keys)


def _not_json(constant):
    raise AssertionError(f"the reply holds {constant}, which is not JSON")


def metric(server, name):
    return float(re.search(rf"^embed_{name} (\S+)$", server.http.get("/metrics").text, re.M)[1])


@contextmanager
def raw_request(server, path, body, declared=None, headers=None):
    """A POST on a connection of its own, which ends with the block whatever has happened."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=120)
    with closing(connection):
        length = {"content-length": declared or len(body)}
        connection.request("POST", path, body, length | (headers or {}))
        yield connection
