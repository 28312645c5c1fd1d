"""Clients that retry and record all that they were told, and the model that judges the record."""

import itertools
import random
import threading
import time
from typing import NamedTuple

import httpx

from tests.suites.replicas.cluster import COUNTER

KEYS = list(range(12))
TABLES = {
    "t": COUNTER,
    # Not modelled: it gives the replicas optimizer state and rounding to disagree about.
    "adam": {"dim": 2, "optimizer": {"type": "adam", "learning_rate": 0.1}},
}
_ENGINE = "/v1/engines/e"
_PAUSE_SECONDS = 0.03


class Written(NamedTuple):
    version: int
    seen_before: int
    kind: str
    rows: dict


class Read(NamedTuple):
    version: int
    min_version: int
    rows: dict


class History:
    """Every write is retried until it is acknowledged, so the record leaves no write in doubt."""

    def __init__(self, url, version):
        self.writes, self.reads, self.retries = [], [], 0
        self.finishing, self.abandoned = threading.Event(), threading.Event()
        self._url, self._first_version = url, version
        self.newest = version

    def keep_writing(self, seed):
        chance = random.Random(seed)
        with httpx.Client(base_url=self._url, trust_env=False) as http:
            for number in itertools.count():
                if self.finishing.wait(_PAUSE_SECONDS):
                    return
                (kind,) = chance.choices(["add", "upsert", "delete", "import"], [30, 3, 2, 1])
                rows = {
                    key: [chance.randint(1, 999), chance.randint(1, 999)]
                    for key in chance.sample(KEYS, 3)
                }
                seen, key = self.newest, {"idempotency-key": f"{seed}-{number}"}
                version = self._send(http, headers=key, **_request(kind, rows))["version"]
                self.writes.append(Written(version, seen, kind, rows))
                self.newest = max(self.newest, version)

    def keep_reading(self, *, fresh):
        with httpx.Client(base_url=self._url, trust_env=False) as http:
            while not self.finishing.wait(_PAUSE_SECONDS):
                least = self.newest if fresh else self._first_version
                body = {"features": {"t": {"keys": KEYS}}, "min_version": least}
                reply = self._send(http, url=f"{_ENGINE}/lookup", json=body)
                self.record_read(reply, least)

    def record_read(self, reply, min_version):
        found = reply["features"]["t"]
        rows = {key: row for key, row in enumerate(found["values"]) if key not in found["missing"]}
        self.reads.append(Read(reply["version"], min_version, rows))

    def check(self):
        writes, first = sorted(self.writes, key=lambda write: write.version), self._first_version
        versions = [write.version for write in writes]
        assert versions == list(range(first + 1, first + 1 + len(writes))), "lost or repeated"
        states = {first: {}}
        for version, seen_before, kind, rows in writes:
            assert version > seen_before
            state = states[version] = dict(states[version - 1])
            for key, row in rows.items():
                if kind == "add":
                    state[key] = [a + b for a, b in zip(state.get(key, [0, 0]), row, strict=True)]
                elif kind == "delete":
                    state.pop(key, None)
                else:
                    state[key] = row
        for read in self.reads:
            assert read.version >= read.min_version
            assert read.rows == states[read.version], f"at version {read.version}"

    def _send(self, http, **request):
        # A short first timeout sends the retry while the first attempt may still be alive.
        timeouts = itertools.count(1)
        while True:
            assert not self.abandoned.is_set()
            try:
                reply = http.post(timeout=next(timeouts), **request)
                if reply.is_success:
                    return reply.json()
                # The last two are HAProxy's own.
                assert reply.status_code in (503, 502, 504), reply.text
            except httpx.TransportError:
                pass
            self.retries += 1
            time.sleep(_PAUSE_SECONDS)


def _request(kind, rows):
    keys, values = list(rows), list(rows.values())
    if kind == "import":
        text = "".join(f"{key},{a},{b}\n" for key, (a, b) in rows.items())
        return {"url": f"{_ENGINE}/tables/t/import?format=csv&mode=upsert", "content": text}
    if kind == "add":
        gradient = {"keys": keys, "values": [[-a, -b] for a, b in values]}
        body = {"gradients": {"t": gradient, "adam": gradient}}
    else:
        body = {kind: {"t": {"keys": keys} | ({"values": values} if kind == "upsert" else {})}}
    return {"url": f"{_ENGINE}/update", "json": body}
