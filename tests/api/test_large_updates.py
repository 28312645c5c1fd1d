"""A large update is decoded ahead of the writer, and judged by the tables that it meets there."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.api.support import SGD, ZEROS, Api, metric, refused
from tests.support.server import Server, wait_until

COUNT = 100_000
TRAINED = {"dim": 2, "initializer": ZEROS, "optimizer": SGD}
STEP = {"t": {"keys": [7] * COUNT, "values": [[1, 1]] * COUNT}}
QUEUE_BYTES = 24 << 20


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gated")
    with Server(
        folder / "data",
        *("--max-queued-bytes", QUEUE_BYTES),
        env={"CHIP_GATE": str(folder / "gate")},
        command=[sys.executable, "-m", "tests.api.gated"],
    ) as server:
        yield server


@pytest.fixture
def api(gated, encoding):
    return Api(gated, encoding)


@contextmanager
def writer_held(api):
    """The writer waits for the chips. Gives a way to queue writes behind that, in order."""
    server, on_chips = api.server, api.create(t=TRAINED | {"placement": "device"})
    on_chips.step([0], [[1, 1]])
    gate = server.data_dir.with_name("gate")
    reached = gate.with_suffix(".reached")
    reached.unlink(missing_ok=True)

    def enqueue(work):
        queued = metric(server, "queued_writes")
        future = pool.submit(work)
        wait_until(lambda: future.done() or metric(server, "queued_writes") > queued, "its place")
        return future

    with ThreadPoolExecutor(8) as pool:
        gate.touch()
        try:
            first = pool.submit(on_chips.step, [0], [[1, 1]])
            wait_until(reached.exists, "the writer to reach the chips")
            yield enqueue
        finally:
            gate.unlink()
    first.result()


@pytest.mark.parametrize(
    "before", [None, {}, {"t": {"dim": 3}}, {"t": TRAINED | {"key": "string"}}, {"t": TRAINED}]
)
def test_it_is_judged_by_the_tables_that_earlier_writes_leave(api, before):
    engine = api.engine() if before is None else api.create(**before)
    with writer_held(api) as enqueue:
        enqueue(lambda: api.send("DELETE", engine.path))
        enqueue(lambda: api.call("PUT", engine.path, {"tables": {"t": TRAINED}}))
        stepped = enqueue(lambda: engine.update(gradients=STEP))
    assert stepped.result()["version"] == engine.describe()["version"]
    assert engine.rows([7]) == [[-COUNT, -COUNT]]


def test_it_follows_a_patch_that_is_ahead_of_it(api):
    slowed, frozen = api.create(t=TRAINED), api.create(t=TRAINED)
    with writer_held(api) as enqueue:
        enqueue(lambda: slowed.patch(optimizer=SGD | {"learning_rate": 0.5}))
        enqueue(lambda: frozen.patch(optimizer=None))
        enqueue(lambda: slowed.update(gradients=STEP))
        too_late = enqueue(lambda: frozen.update(gradients=STEP))
    assert slowed.rows([7]) == [[-COUNT / 2, -COUNT / 2]]
    with refused(422, "no_optimizer"):
        too_late.result()


def test_it_follows_an_alias_that_moves_ahead_of_it(api):
    old, new, live = api.create(t=TRAINED), api.create(t=TRAINED), api.engine()
    path = f"/v1/aliases/{live.name}"
    api.call("PUT", path, {"engine": old.name})
    with writer_held(api) as enqueue:
        enqueue(lambda: api.call("PUT", path, {"engine": new.name}))
        upserted = enqueue(lambda: live.update(upsert=STEP))
    assert upserted.result()["engine"] == new.name
    assert (old.present([7]), new.present([7])) == ([], [7])


def test_a_repeat_gets_its_first_reply_whatever_became_of_the_table(api):
    engine, key = api.create(t=TRAINED), {"Idempotency-Key": "large"}
    first = engine.update(key, gradients=STEP)
    engine.patch(optimizer=None)
    assert engine.update(key, gradients=STEP) == first
    for path, code in [("/tables/t", "table_not_found"), ("", "engine_not_found")]:
        api.call("DELETE", engine.path + path)
        assert engine.update(key, gradients=STEP) == first
        with refused(404, code):
            engine.update(gradients=STEP)


def test_its_decoded_arrays_count_against_the_queue(api):
    engine, rows = api.create(t={"dim": 64}), 40_000
    part = {"t": {"keys": [7] * rows, "values": [[0] * 64] * rows}}
    with writer_held(api) as enqueue:
        first = enqueue(lambda: engine.update(upsert=part))
        assert metric(api.server, "queued_bytes") > 4 * 64 * rows
        second = enqueue(lambda: engine.update(upsert=part))
        assert metric(api.server, "queued_bytes") <= QUEUE_BYTES
    first.result()
    with refused(429, "queue_full"):
        second.result()
    wait_until(lambda: metric(api.server, "queued_bytes") == 0, "the queue to empty")
