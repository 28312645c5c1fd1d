"""A large body is read in pieces, and means what it would if it were read whole."""

import json

import msgpack
import numpy as np
import pytest

from tests.api.support import MSGPACK, SGD, decoded, random_rows, refused

COUNT, AT = 60_000, 54_321
HUGE = 3 << 20


def post(engine, route, body, headers=None):
    http = engine.api.server.http
    return decoded(http.post(f"{engine.path}/{route}", content=body, headers=headers))


@pytest.mark.parametrize(
    ("table", "field", "item", "status", "code"),
    [
        ("t", "keys", 0.5, 422, "invalid_key"),
        ("t", "keys", "x", 422, "invalid_key"),
        ("t", "keys", 2**63, 422, "key_out_of_range"),
        ("t", "keys", [0] * 50_000, 422, "invalid_field"),
        ("words", "keys", 7, 422, "invalid_key"),
        ("words", "keys", "é" * 513, 413, "key_too_long"),
        ("words", "keys", "é" * HUGE, 413, "key_too_long"),
        ("t", "lengths", None, 422, "invalid_field"),
        ("t", "weights", "1", 422, "invalid_field"),
        ("t", "weights", 1e39, 422, "not_finite"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_fault_deep_in_a_flat_array_is_placed(encoded, table, field, item, status, code):
    engine = encoded.create(t={"dim": 1}, words={"dim": 1, "key": "string"})
    keys = ["é" if table == "words" else 2**40] * COUNT
    feature = {"keys": keys, "lengths": [1] * COUNT, "weights": [0.5] * COUNT}
    feature[field][AT] = item
    with refused(status, code, f"features.{table}.{field}[{AT}]"):
        engine.lookup({table: feature})


def test_long_arrays_of_every_kind_are_read_whole_and_in_order(encoded, random):
    engine = encoded.create(t={"dim": 1, "optimizer": SGD}, words={"dim": 1, "key": "string"})
    rows, weights = random_rows(random, COUNT, 1), random_rows(random, COUNT, 1)
    decimals = [str(key) if key % 3 else key for key in range(COUNT)]
    words = [f'é"],[\\{key}' for key in range(COUNT)]
    lengths = [2, 0] * (COUNT // 2)
    expected = np.zeros_like(rows)
    expected[::2, 0] = (rows * weights).reshape(-1, 2).sum(1)
    for table, keys in [("t", decimals), ("words", words)]:
        engine.upsert(keys, rows, table)
        found = engine.feature(keys, table, lengths=lengths, weights=weights.ravel())
        np.testing.assert_allclose(found["values"], expected, atol=1e-5)
    best = np.argsort(-rows[:, 0]).tolist()
    hits = engine.search(vectors=[[1]] * 3, k=1, exclude=[best[:1], best[:-1], []])
    assert hits["keys"] == [best[1:2], best[-1:], best[:1]]


def test_rows_longer_than_a_piece(encoded, random):
    t, rows = encoded.create(t={"dim": 16_384}), random_rows(random, 3, 16_384)
    t.upsert(range(3), rows)
    np.testing.assert_array_equal(t.feature(range(3))["values"], rows)
    for last, code, place in [
        ([0.5] * 16_383, "wrong_shape", "[2]"),
        ([0.5] * 16_383 + [None], "not_finite", "[2][16383]"),
    ]:
        with t.refuses(422, code, f"upsert.t.values{place}"):
            t.upsert(range(3), [*rows[:2], last])


def test_spaces_may_stand_anywhere_in_any_number(plain):
    t = plain.create(t={"dim": 2})
    body = '~{~"upsert"~:~{"t":{"keys":~[~1~,~2~]~,"values":[~[~1~,~2~]~,~[3,4]~]}}}~'
    post(t, "update", body.replace("~", " \n" * 100_000).encode("utf-8-sig"))
    assert t.rows([1, 2]) == [[1, 2], [3, 4]]
    assert post(t, "update", '{"upsert":{"t":{"keys":[~],"values":[~]}}}'.replace("~", " " * HUGE))


@pytest.mark.parametrize(
    ("fault", "status", "says"),
    [
        ("[1,]", 400, "(byte {at})"),
        ("[1 2]", 400, "(byte {at})"),
        ("[1,NaN]", 422, "byte {at} is not finite"),
        ("[" * 5000, 400, "nested too deeply"),
        ("[0." + "1" * HUGE + "]", 422, "values[60000][0]"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_fault_in_large_json_is_placed_in_the_body(plain, fault, status, says):
    t = plain.create(t={"dim": 1})
    start = '{"upsert": {"t": {"keys": %s, "values": [' % ([0] * (COUNT + 1)) + "[0.5], " * COUNT
    with t.refuses(status, says=says.format(at=len(start) + 3)):
        post(t, "update", start + fault + "]}}}")


def test_a_large_body_that_is_cut_short_or_runs_on_changes_nothing(plain):
    t = plain.create(t={"dim": 1})
    body = {"upsert": {"t": {"keys": [0] * COUNT, "values": [[0.5]] * COUNT}}}
    for whole, headers in [(json.dumps(body).encode(), None), (msgpack.packb(body), MSGPACK)]:
        for content in (whole[:-1], whole[:-20], whole + b"0"):
            with t.refuses(400, "undecodable"):
                post(t, "update", content, headers)


def test_a_large_search_whose_query_is_cut_short_is_undecodable(plain):
    content = b"\x81\xa5query\xdf\x7f\0\0\0" + bytes(5 * COUNT)
    with refused(400, "undecodable", says="truncated"):
        post(plain.create_t(), "search", content, MSGPACK)


@pytest.mark.parametrize(
    "body", [{"delete": {"x" * HUGE: {"keys": []}}}, {"learning_rates": {"t": "1" * HUGE}}]
)
def test_what_lies_outside_the_arrays_has_a_limit(encoded, body):
    with refused(413, "body_too_large", says="outside its arrays"):
        encoded.create(t={"dim": 1}).update(**body)


FEATURE = {"keys": [0]}


@pytest.mark.parametrize("padding", [0, COUNT * 5])
@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("lookup", {"features": {"t": FEATURE, "AGAIN": {"keys": [1]}}}, "features.t"),
        ("lookup", {"features": {"t": FEATURE}, "AGAIN": {}}, "features"),
        ("lookup", {"features": {"t": {"keys": [0], "AGAIN": [1]}}}, "features.t.keys"),
        ("lookup", {"features": {"t": FEATURE}, "min_version": 10**9, "AGAIN": 0}, "min_version"),
        ("search", {"table": "t", "query": FEATURE, "k": 1, "AGAIN": 2}, "k"),
        ("search", {"table": "t", "query": {"keys": [0], "AGAIN": [1]}}, "query.keys"),
        ("update", {"delete": {"t": FEATURE, "AGAIN": {"keys": [1]}}}, "delete.t"),
    ],
)
def test_a_member_named_twice_is_refused(plain, encoding, route, body, field, padding):
    t, name = plain.create_t(), field.rpartition(".")[2]
    encode = msgpack.packb if encoding == "msgpack" else lambda value: json.dumps(value).encode()
    content = encode(body).replace(encode("AGAIN"), encode(name))
    content = content.replace(encode([0]), encode([0] * (1 + padding)))
    with t.refuses(422, "invalid_field", field, says="twice"):
        post(t, route, content, {"content-type": f"application/{encoding}"})


def test_a_name_is_the_same_however_it_is_spelt(plain):
    t = plain.create_t()
    with refused(422, "invalid_field", "features.t", says="twice"):
        post(t, "lookup", r'{"features": {"t": {"keys": [0]}, "\u0074": {"keys": [1]}}}')
    packed = msgpack.packb({"features": {"t": FEATURE, "u": FEATURE}})
    with refused(422, "invalid_field", "features.t", says="twice"):
        post(t, "lookup", packed.replace(b"\xa1u", b"\xd9\x01t"), MSGPACK)
    features = {name: {"table": "t", "keys": [0]} for name in ("é", "keys", "table", "features")}
    assert list(t.lookup(features)["features"]) == list(features)
