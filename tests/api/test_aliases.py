from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.support import SGD, T_ROWS, meanwhile, refused
from tests.support.server import wait_until


def point(alias, engine, **condition):
    return alias.api.call("PUT", f"/v1/aliases/{alias.name}", {"engine": engine.name} | condition)


def test_an_alias_works_wherever_its_engine_does(encoded):
    engine, live = encoded.create_t(), encoded.engine()
    assert point(live, engine)["previous"] is None
    assert encoded.call("GET", "/v1/engines")["aliases"][live.name] == engine.name
    replies = [
        live.lookup({"t": {"keys": [0]}}),
        live.upsert([0], [[1, 2]]),
        live.search(vectors=[[1, 0]]),
        live.load("a 1 2\n", "word2vec", "words"),
    ]
    assert {reply["engine"] for reply in replies} == {engine.name}
    assert live.patch("words", max_rows=5) == live.describe() == engine.describe()
    assert live.export("npy").content == engine.export("npy").content
    assert encoded.call("PUT", f"{live.path}/tables/u", {"dim": 2})["name"] == engine.name
    assert encoded.call("DELETE", f"{live.path}/tables/u")["name"] == engine.name


@pytest.mark.parametrize("count", [1, 100_000])
def test_gradients_go_to_an_engine_and_never_to_an_alias(api, count):
    engine, live = api.create_t(optimizer=SGD), api.engine()
    point(live, engine)
    step = {"t": {"keys": [0] * count, "values": [[1, 1]] * count}}
    with engine.refuses(409, "gradients_to_alias", "gradients", says=repr(engine.name)):
        live.update(delete={"t": {"keys": [1]}}, gradients=step)
    assert engine.rows(range(4)) == T_ROWS
    assert live.update(gradients={})["engine"] == engine.name


def test_a_repeated_gradient_gets_its_reply_though_its_path_is_now_an_alias(placed):
    first, second = placed.create_t(optimizer=SGD), placed.create_t(optimizer=SGD)
    key, step = {"Idempotency-Key": "once"}, {"t": {"keys": [0], "values": [[1, 1]]}}
    reply = first.update(key, gradients=step)
    placed.call("DELETE", first.path)
    point(first, second)
    assert first.update(key, gradients=step) == reply
    assert second.rows(range(4)) == T_ROWS


def test_an_alias_moves_rolls_back_and_is_deleted(encoded):
    old, new, live = encoded.create_t(), encoded.create(t={"dim": 2}), encoded.engine()
    point(live, old)
    assert point(live, new, if_engine=old.name)["previous"] == old.name
    assert live.rows([0]) == [[0, 0]]
    with refused(409, "alias_moved", "if_engine"):
        point(live, old, if_engine=old.name)
    assert point(live, old)["previous"] == new.name
    assert live.rows([0]) == T_ROWS[:1]

    path = f"/v1/aliases/{live.name}"
    with refused(409, "alias_moved"):
        encoded.call("PUT", f"{path}?if_engine={new.name}", {"engine": new.name})
    with refused(409, "alias_moved"):
        encoded.call("DELETE", f"{path}?if_engine={new.name}")
    with refused(409, "alias_moved"):
        encoded.call("DELETE", path, {"if_engine": new.name})
    assert encoded.call("DELETE", path, {"if_engine": old.name})["previous"] == old.name
    with refused(404, "alias_not_found"):
        encoded.call("DELETE", path)
    with refused(404, "engine_not_found"):
        live.describe()


@pytest.mark.parametrize("condition", ["", "no-such-engine"])
def test_a_condition_that_names_no_engine_never_holds(plain, condition):
    engine, live = plain.create(), plain.engine()
    with refused(409, "alias_moved"):
        point(live, engine, if_engine=condition)
    point(live, engine)
    with refused(409, "alias_moved"):
        plain.call("DELETE", f"/v1/aliases/{live.name}", {"if_engine": condition})


def test_engines_and_aliases_share_their_names(plain):
    engine, other, live = plain.create(), plain.create(), plain.engine()
    point(live, engine)
    with refused(409, "name_taken"):
        point(other, engine)
    with refused(409, "name_taken"):
        plain.call("PUT", live.path, {"tables": {}})
    with refused(409, "name_taken"):
        plain.call("DELETE", live.path)
    with refused(409, "engine_in_use", says=live.name):
        plain.call("DELETE", engine.path)
    with refused(404, "engine_not_found", "engine"):
        point(live, plain.engine())


def test_an_alias_of_an_alias_names_the_engine(plain):
    old, new, live, backup = plain.create(), plain.create(), plain.engine(), plain.engine()
    point(live, old)
    point(backup, live)
    point(live, new)
    assert backup.describe()["name"] == old.name


def test_one_of_many_racing_publishers_wins(plain):
    old, live = plain.create(), plain.engine()
    point(live, old)
    bodies = [{"engine": plain.create().name, "if_engine": old.name} for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda body: plain.send("PUT", f"/v1/aliases/{live.name}", body), bodies)
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 5


def test_publishing_under_lookups_gives_no_error_and_no_mixed_reply(placed):
    live, numbers = placed.engine(), {}

    def publish(number):
        engine = placed.create(t={"dim": 2}, u={"dim": 2})
        part = {"keys": [1], "values": [[number, number]]}
        engine.update(upsert={"t": part, "u": part})
        numbers[engine.name] = number
        if previous := point(live, engine)["previous"]:
            placed.call("DELETE", f"/v1/engines/{previous}")

    def read():
        reply = live.lookup({"t": {"keys": [1]}, "u": {"keys": [1]}})
        for found in reply["features"].values():
            assert (found["values"] == numbers[reply["engine"]]).all()

    publish(1)
    with meanwhile(read):
        for number in range(2, 14):
            publish(number)
    last = live.describe()["name"]
    wait_until(lambda: placed.held_engines() & set(numbers) == {last}, "old engines to be freed")
