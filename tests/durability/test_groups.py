"""Updates that share a commit end as they would one by one."""

import random
import threading
from contextlib import contextmanager

import numpy as np
import pytest

from app.store import room
from app.store.journal.replies import Idempotency, Reply
from app.store.room import Room
from app.store.writing import group
from app.store.writing.plan import Plan, Write
from tests.durability.embedded import embedded
from tests.durability.helpers import ADAM
from tpu.errors import EmbeddingError, Invalid

TABLES = {
    "adam": {"dim": 2, "optimizer": ADAM},
    "words": {"dim": 2, "optimizer": ADAM, "key": "string"},
    "fixed": {"dim": 2, "optimizer": ADAM, "key": "index", "rows": 60},
    "bounded": {"dim": 2, "optimizer": ADAM, "max_rows": 12},
}


@pytest.fixture(autouse=True)
def no_hurry(monkeypatch):
    monkeypatch.setattr(group, "_MOST_SECONDS", 3600)


@contextmanager
def writer_held(one):
    """What is submitted meanwhile is all waiting when the writer goes on."""
    held, free = threading.Event(), threading.Event()

    def plan():
        held.set()
        free.wait()
        return Plan(None, lambda _: Reply(200, {}))

    one.store.writer.submit(Write(plan))
    held.wait()
    try:
        yield
    finally:
        free.set()


def upsert(key):
    return {"upsert": {"adam": {"keys": [key], "values": [[key, 1]]}}}


def random_update(chance):
    body = {}
    for _ in range(chance.choice([1, 1, 2])):
        part, table = chance.choice(["delete", "upsert", "gradients"]), chance.choice([*TABLES])
        keys = chance.choices(range(60), k=chance.randrange(4))
        member = {"keys": [f"key {key}" * 9 for key in keys] if table == "words" else keys}
        if part != "delete":
            member["values"] = [[chance.random(), chance.random()] for _ in keys]
        if part == "gradients":
            member["on_missing"] = chance.choice(["initial", "initial", "skip", "zeros", "error"])
        body.setdefault(part, {})[table] = member
    return body


def outcome(future):
    try:
        return future.result().body["version"]
    except EmbeddingError as error:
        return error.message


def with_times_as_ranks(contents):
    version, tables = contents
    for spec, _, rows in tables.values():
        if spec.key != "index":
            times = sorted({int.from_bytes(row[-1], "little") for row in rows.values()})
            for row in rows.values():
                row[-1] = times.index(int.from_bytes(row[-1], "little"))
    return version, tables


@pytest.mark.parametrize("seed", range(4))
def test_replies_rows_steps_and_write_order_are_those_of_one_by_one(tmp_path, node, seed):
    chance, pending = random.Random(seed), []
    bodies = [random_update(chance) for _ in range(300)]
    for name in ("alone", "shared"):
        (tmp_path / name).mkdir()
    with embedded(tmp_path / "alone", node) as alone:
        alone.create("e", **TABLES)
        expected = [outcome(alone.submit("e", body)) for body in bodies]
        contents = with_times_as_ranks(alone.contents())
    with embedded(tmp_path / "shared", node) as shared:
        shared.create("e", **TABLES)

        def note(_sql, reply):
            pending.append(reply.body["version"] - shared.catalog.version)

        with writer_held(shared):
            futures = [shared.submit("e", body, with_commit=note) for body in bodies]
        assert list(map(outcome, futures)) == expected
        before = shared.contents()
        assert with_times_as_ranks(shared.contents()) == contents
    assert sum(count > 1 for count in pending) > len(pending) / 2
    with embedded(tmp_path / "shared", node) as recovered:
        assert recovered.contents() == before


def test_none_is_visible_or_answered_before_the_last_is_durable(tmp_path, node):
    with embedded(tmp_path, node) as one:
        one.create("e", **TABLES)
        before, seen, futures = one.contents(), [], []

        def look(_sql, _reply):
            seen.append((one.contents(), any(future.done() for future in futures)))

        with writer_held(one):
            futures += [one.submit("e", upsert(key), with_commit=look) for key in range(5)]
        assert list(map(outcome, futures)) == [2, 3, 4, 5, 6]
        assert seen == [(before, False)] * 5


def test_a_failed_transaction_fails_all_of_it_and_leaves_nothing_pending(tmp_path, node):
    def fail(_sql, _reply):
        raise Invalid("invalid_field", "Stopped.")

    with embedded(tmp_path, node) as one:
        one.create("e", **TABLES)
        step = {"gradients": {"adam": {"keys": [1], "values": [[1, 1]]}}}
        with writer_held(one):
            futures = [one.submit("e", step), one.submit("e", upsert(2), with_commit=fail)]
            futures.append(one.submit("e", upsert(3)))
        assert list(map(outcome, futures)) == ["Stopped.", "Stopped.", 2]
        _, steps, rows = one.contents()[1]["e", "adam"]
        assert (steps, list(rows)) == (0, [3])


def test_an_idempotency_key_counts_within_its_own_group(tmp_path, node):
    first, other = Idempotency("a" * 64, "first"), Idempotency("a" * 64, "other")
    with embedded(tmp_path, node) as one:
        one.create("e", **TABLES)
        with writer_held(one):
            sent = [(1, first), (1, first), (2, None), (3, other), (4, None)]
            futures = [one.submit("e", upsert(key), idempotency=named) for key, named in sent]
        *versions, refusal, last = map(outcome, futures)
        assert (versions, last) == ([2, 2, 3], 4)
        assert "different request" in refusal
        assert list(one.contents()[1]["e", "adam"][2]) == [1, 2, 4]


def test_a_group_takes_no_more_of_the_disk_than_its_writes_would_one_by_one(
    tmp_path, node, monkeypatch
):
    rows, room_for = 100, 4
    cost = 3 * rows * 4 * 64
    monkeypatch.setattr(room, "_MEASURED_EVERY_SECONDS", 0)
    with embedded(tmp_path, node) as one:
        one.create("e", t={"dim": 64})
        monkeypatch.setattr(
            Room, "_spare", lambda _: (room_for + 0.5 - (one.catalog.version - 1)) * cost
        )
        with writer_held(one):
            futures = [
                one.submit("e", {"upsert": {"t": {"keys": keys, "values": [[1] * 64] * rows}}})
                for keys in np.arange(20 * rows).reshape(-1, rows).tolist()
            ]
        outcomes = list(map(outcome, futures))
        assert outcomes[:room_for] == [2, 3, 4, 5]
        assert all("too little room" in str(refusal) for refusal in outcomes[room_for:])
