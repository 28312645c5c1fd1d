"""The server draws for itself, so a count here may be six standard deviations from its mean."""

import numpy as np
import pytest

from tests.api.support import SGD, ZEROS, refused
from tests.durability.helpers import everything, restart
from tests.support.server import Server

KEYS = 4000
NEVER = 1e-300


def table(chance, **more):
    return {"dim": 1, "optimizer": SGD, "initializer": ZEROS, "admit_probability": chance} | more


def assert_about(count, chance):
    assert abs(count - KEYS * chance) < 6 * (KEYS * chance * (1 - chance)) ** 0.5


@pytest.mark.parametrize("mentions", [1, 6])
def test_each_mention_is_a_chance_and_an_admitted_key_takes_all_its_gradients(placed, mentions):
    t = placed.create(t=table(0.1))
    feature = {"table": "t", "keys": list(range(KEYS)), "values": np.ones((KEYS, 1))}
    t.update(gradients={f"f{number}": feature for number in range(mentions)})
    kept = t.present(range(KEYS))
    assert_about(len(kept), 1 - 0.9**mentions)
    assert t.rows(kept) == [[-mentions]] * len(kept)


def test_each_request_draws_afresh(plain):
    t = plain.create(t=table(0.2, key="string"))
    keys = [f"key {number}" for number in range(KEYS)] * 2
    for turn in (1, 2, 3):
        t.step(keys, np.ones((len(keys), 1)))
        assert_about(t.table()["rows"], 1 - 0.8 ** (2 * turn))


def test_a_key_that_is_skipped_or_zeros_has_no_chance(plain):
    t = plain.create(t=table(0.1))
    feature = {"table": "t", "keys": list(range(KEYS)), "values": np.ones((KEYS, 1))}
    t.update(gradients={way: feature | {"on_missing": way} for way in ("skip", "initial", "zeros")})
    assert_about(t.table()["rows"], 0.1)


def test_a_key_left_out_counts_in_the_divisor_and_upserts_always_insert(api):
    t = api.create(t=table(NEVER))
    t.load(b"1,0\n2,0\n", "csv")
    t.update(
        delete={"t": {"keys": [2]}},
        upsert={"t": {"keys": [3], "values": [[0]]}},
        gradients={
            "t": {"keys": [1, 2, 3, 4], "lengths": [4], "combiner": "mean", "values": [[8]]}
        },
    )
    assert (t.present([1, 2, 3, 4]), t.rows([1, 3])) == ([1, 3], [[-2], [-2]])
    with t.refuses(422, "key_missing"):
        t.step([4], [[1]], on_missing="error")
    assert t.patch(admit_probability=1)["tables"]["t"]["spec"]["admit_probability"] == 1
    t.step([4], [[1]])
    assert t.rows([4]) == [[-1]]


def test_a_request_that_admits_nothing_is_no_step(plain):
    adam = {"type": "adam", "learning_rate": 1}
    engines = [plain.create(t=table(NEVER, optimizer=adam)) for _ in range(2)]
    engines[0].step([9], [[1]])
    for t in engines:
        t.upsert([1], [[0]])
        t.step([1], [[1]])
    assert engines[0].rows([1]) == engines[1].rows([1])


def test_a_restart_keeps_the_keys_that_were_drawn(tmp_path):
    with Server(tmp_path / "data") as server:
        server.call("PUT", "/v1/engines/e", {"tables": {"t": table(0.5)}})
        gradient = {"keys": list(range(100)), "values": [[1]] * 100}
        server.call("POST", "/v1/engines/e/update", {"gradients": {"t": gradient}})
        before = everything(server)
        assert everything(restart(server)) == before


@pytest.mark.parametrize("chance", [0, -0.1, 1.5, None, "half", True])
def test_it_is_above_0_and_up_to_1(encoded, chance):
    with refused(422, field="tables.t.admit_probability"):
        encoded.create(t=table(chance))
    t = encoded.create(t=table(1))
    with t.refuses(422, field="admit_probability"):
        t.patch(admit_probability=chance)


def test_it_is_for_growing_tables(plain):
    t = plain.create_t()
    with t.refuses(422, field="admit_probability", says="growing"):
        t.patch(admit_probability=0.5)
