"""A large request past a limit is refused before it is decoded, and one within it never is."""

import json
from random import Random

import pytest

from app.api.bodies.scans.json_tally import first_excess
from tests.api.support import decoded, refused

MOST_KEYS = 2**20
NAMES = ["keys", "lengths", 'a"b', "é\\", "{", "]", ":"]


def random_update(draw):
    def keys():
        count = draw.choice([0, 2, 3, 40, 300])
        if draw.random() < 0.5:
            return [draw.getrandbits(63) for _ in range(count)]
        pieces = [*draw.choice([',"\\]{}:é', ",x"]), "keys:[", " " * 150]
        pieces += draw.choice([[], ['"keys":[']])
        return ["".join(draw.choices(pieces, k=draw.randrange(6))) for _ in range(count)]

    def feature():
        fields = {
            "table": draw.choice(NAMES),
            "keys": keys(),
            "lengths": draw.choice([None, [1, 1], [0] * 500]),
            "weights": [0.5] * draw.randrange(200),
            "values": [[0.25] * 50] * draw.randrange(5),
        }
        return dict(draw.sample(list(fields.items()), len(fields)))

    return {
        part: {name: feature() for name in draw.sample(NAMES, draw.randrange(2, len(NAMES)))}
        for part in ("upsert", "gradients")
    }


@pytest.mark.parametrize("seed", range(40))
def test_the_tally_agrees_with_a_decoder(seed):
    draw = Random(seed)
    update = random_update(draw)
    spacing = draw.choice([{"separators": (",", ":")}, {"separators": (" , ", " : "), "indent": 1}])
    body = json.dumps(update, ensure_ascii=seed % 2, **spacing).encode()
    arrays = {
        field: [
            ([part, name, field], len(feature[field]))
            for part, features in update.items()
            for name, feature in features.items()
            if feature[field]
        ]
        for field in ("keys", "lengths")
    }
    totals = {field: sum(count for _, count in found) for field, found in arrays.items()}
    features, most = max(map(len, update.values())), max(totals.values())

    assert first_excess(body, features, most) is None
    assert first_excess(body, 10**30, 10**30) is None
    assert first_excess(body, features - 1, most).of == "features"
    excess = first_excess(body, features, most - 1)
    field = {"keys": "keys", "bags": "lengths"}[excess.of]
    assert totals[field] == most
    assert list(map(json.loads, excess.path)) == arrays[field][-1][0]
    for end in draw.sample(range(len(body)), 200):
        assert first_excess(body[:end], features, most) is None


@pytest.mark.parametrize("numbers", [0, 1, 300])
def test_a_mixture_of_numbers_and_strings_is_never_counted_too_high(numbers):
    keys = [1] * numbers + ["2", 3] * 300
    assert (
        first_excess(json.dumps({"delete": {"t": {"keys": keys}}}).encode(), 1, len(keys)) is None
    )


@pytest.mark.parametrize(
    ("route", "start", "item", "code", "field"),
    [
        ("lookup", '{"features": {"t": {"keys": [', "1,", "too_many_keys", "features.t.keys"),
        ("update", '{"delete": {"\\u00e9": {"keys": [', '"a",', "too_many_keys", "delete.é.keys"),
        ("lookup", '{"features": {"t": {"lengths": [', "0,", "too_many_keys", "features.t.lengths"),
        ("update", '{"learning_rates": {', '"t":1,', "too_many_features", None),
    ],
)
def test_json_is_refused_by_its_start(server, route, start, item, code, field):
    # A decoder would find that the body never ends, and answer 400.
    body = start + item * (MOST_KEYS + 1)
    with refused(413, code, field):
        decoded(server.http.post(f"/v1/engines/any/{route}", content=body))


@pytest.mark.parametrize("field", ["keys", "lengths"])
def test_all_features_are_counted_before_the_first_is_read(encoded, field):
    engine = encoded.create(t={"dim": 1})
    half = {"table": "t", "keys": []} | {field: [0.5] * (MOST_KEYS // 2)}
    with refused(422):
        engine.lookup({"a": half, "b": half})
    with refused(413, "too_many_keys", f"features.b.{field}"):
        engine.lookup({"a": half, "b": half | {field: [*half[field], 0.5]}})


def test_vectors_are_counted_before_the_first_is_read(encoded):
    engine = encoded.create(t={"dim": 2})
    with refused(413, "too_many_keys", "vectors"):
        engine.search(vectors=[[1, None]] * (MOST_KEYS + 2000))


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("lookup", {"features": [{"table": "t", "keys": [12345] * 100}] * 600}, "features"),
        ("update", {"items": {str(key): [0.5] * 64 for key in range(2000)}}, "items"),
        ("search", {"table": "t", "vectors": [[[0.5]] * 64] * 20_000}, "vectors[0][0]"),
        (
            "update",
            {"upsert": {"t": {"keys": [*range(2000)], "values": [[[0.5] * 64]] * 2000}}},
            "upsert.t.values[0][0]",
        ),
    ],
)
def test_a_wrong_shape_is_not_taken_for_an_excess(encoded, route, body, field):
    engine = encoded.create(t={"dim": 64})
    with refused(422, field=field):
        encoded.call("POST", f"{engine.path}/{route}", body)


def test_a_broken_name_before_an_excess_is_blamed_where_it_lies(server):
    body = '{features: {t: {"keys": [' + "1," * MOST_KEYS + "1]}}}"
    with refused(400, "undecodable", says="(byte 1)"):
        decoded(server.http.post("/v1/engines/any/lookup", content=body))
