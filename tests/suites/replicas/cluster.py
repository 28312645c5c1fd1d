"""Replicas on one new database and snapshot store. Each reaches them through relays of its own."""

import uuid
from contextlib import ExitStack

from tests.support.postgres import PASSWORD
from tests.support.relay import Relay, free_port
from tests.support.seaweed import SECRET_KEY
from tests.support.server import Server, wait_until

HASTY = "--journal-timeout-seconds", 1
COUNTER = {"dim": 2, "initializer": {"type": "zeros"}}
COUNTER["optimizer"] = {"type": "sgd", "learning_rate": 1}
STEP = {"gradients": {"t": {"keys": [1], "values": [[-1, -1]]}}}
# In what a replica sends to take the lock, and to commit a change.
TAKES_LOCK, COMMITS_CHANGE = b"pg_advisory_xact_lock", b"';COMMIT"


class Cluster(ExitStack):
    def __init__(self, postgres, folder, seaweed=None):
        super().__init__()
        self.postgres, self.seaweed, self.folder = postgres, seaweed, folder
        self.schema = postgres.new_schema()
        self.snapshots = seaweed.new_prefix() if seaweed else str(folder / "shared")
        self.callback(self._check_logs)

    def replica(self, *flags, data_dir=None, env=None, **options):
        """Not yet started."""
        to_database = self.enter_context(Relay(self.postgres.port))
        to_bucket = self.seaweed and self.enter_context(Relay(self.seaweed.port))
        server = Server(
            data_dir or self.folder / uuid.uuid4().hex,
            *("--journal", self.postgres.url(self.schema, to_database.port)),
            *("--snapshots", self.snapshots, *flags),
            env=(self.seaweed.env(to_bucket.port) if to_bucket else {}) | (env or {}),
            **options,
        )
        server.port, server.to_database, server.to_bucket = free_port(), to_database, to_bucket
        self.callback(lambda: server.process and server.kill())
        return server

    def start(self, count, *flags, **options):
        """All at once."""
        servers = [self.replica(*flags, **options).spawn() for _ in range(count)]
        return [server.wait_listening().wait_ready() for server in servers]

    def sql(self, statements):
        return self.postgres.sql(self.schema, statements)

    def _check_logs(self):
        for log in self.folder.glob("server-*.log"):
            text = log.read_text()
            assert not [w for w in (PASSWORD, SECRET_KEY, "Traceback") if w in text], text


def patiently(server, method, path, body=None, key=None, **options):
    """Retries a 503, as a client would."""
    headers = {"idempotency-key": key or uuid.uuid4().hex} | options.pop("headers", {})

    def answer():
        reply = server.http.request(method, path, json=body, headers=headers, **options)
        assert reply.is_success or reply.status_code == 503, reply.text
        return reply.is_success and reply.json()

    return wait_until(answer, f"{method} {path}")


def create_counter(server, engine="e"):
    return patiently(server, "PUT", f"/v1/engines/{engine}", {"tables": {"t": COUNTER}})["version"]


def step(server, key=None):
    """Adds one to the counter, and gives the version."""
    return patiently(server, "POST", "/v1/engines/e/update", STEP, key)["version"]


def count(server, min_version=0, engine="e"):
    body = {"features": {"t": {"keys": [1]}}, "min_version": min_version}
    reply = patiently(server, "POST", f"/v1/engines/{engine}/lookup", body)
    return reply["features"]["t"]["values"][0][0]


def probe(server):
    reply = server.http.get("/readyz")
    assert PASSWORD not in reply.text
    return reply.json()


def unready_because(server, words):
    wait_until(lambda: words in probe(server).get("reason", ""), f"/readyz to say {words!r}")
    assert server.http.get("/readyz").status_code == 503
    assert server.http.get("/livez").status_code == 200
    return probe(server)
