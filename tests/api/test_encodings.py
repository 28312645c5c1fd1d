"""JSON and MessagePack, small and large."""

import json

import msgpack
import numpy as np
import pytest

from tests.api.support import MSGPACK, REPLY_DTYPES, Api, decoded, random_rows, refused

FIRST_ROW = {"features": {"t": {"keys": [0]}}}
JSON = "application/json"
BINARY = MSGPACK["content-type"]


@pytest.mark.parametrize(
    ("content_type", "accept", "expected"),
    [
        ("application/x-www-form-urlencoded", "*/*", JSON),
        ("application/json; charset=utf-8", "text/html", JSON),
        (JSON, BINARY, BINARY),
        (JSON, f"{BINARY};q=0", JSON),
        (BINARY, "*/*", BINARY),
        (BINARY.upper(), JSON, JSON),
        (BINARY, f"{BINARY};q=0.5, {JSON}", JSON),
    ],
)
def test_the_reply_follows_accept_or_else_the_request(plain, content_type, accept, expected):
    t, headers = plain.create_t(), {"content-type": content_type, "accept": accept}
    encode = msgpack.packb if content_type.lower() == BINARY else json.dumps
    search = {"table": "t", "vectors": [[1, 0]]}
    for route, body in [("lookup", FIRST_ROW), ("update", {}), ("search", search)]:
        reply = plain.server.http.post(f"{t.path}/{route}", content=encode(body), headers=headers)
        assert reply.headers["content-type"] == expected
        assert decoded(reply)["engine"] == t.name


@pytest.mark.parametrize("dtype", REPLY_DTYPES)
def test_a_reply_may_be_half_precision(placed, random, dtype):
    t, rows = placed.create(t={"dim": 8}), random_rows(random, 9)
    t.upsert(range(9), rows)
    features = {"t": {"keys": [*range(9)]}, "bags": {"table": "t", "keys": [4], "lengths": [1, 0]}}
    found = t.lookup(features, dtype=dtype)["features"]
    rounded = rows.astype(REPLY_DTYPES[dtype]).astype(np.float32)
    np.testing.assert_array_equal(found["t"]["values"], rounded)
    np.testing.assert_array_equal(found["bags"]["values"], [rounded[4], np.zeros(8)])


def test_a_reply_that_overflows_half_precision_is_refused(placed):
    t = placed.create_t()
    t.upsert([0], [[70000, 0]])
    with refused(422, "not_finite", "dtype"):
        t.lookup(FIRST_ROW["features"], dtype="float16")


def test_every_float32_survives_both_ways(api, random):
    bits = random.integers(2**32, size=4000, dtype=np.uint32).view(np.float32)
    odd = np.array([0, -0.0, 1e-45, 3.4028235e38, -3.4028235e38, 7.0385307e-26, 0.1, 1 / 3], "f4")
    rows = np.concatenate([odd, np.where(np.isfinite(bits), bits, 1)]).reshape(-1, 8)
    t = api.create(t={"dim": 8})
    t.upsert(range(len(rows)), rows)
    assert t.feature(range(len(rows)))["values"].tobytes() == rows.tobytes()


@pytest.mark.parametrize(
    ("part", "field"),
    [
        ({"keys": bytes(7)}, "keys"),
        ({"values": bytes(7)}, "values"),
        ({"values": bytes(12)}, "values"),
        ({"values": bytes(16)}, "values"),
        ({"values": np.array([0, np.nan], "<f4").tobytes()}, "values[0][1]"),
        ({"lengths": bytes(3)}, "lengths"),
        ({"lengths": [1], "weights": bytes(8)}, "weights"),
        ({"table": "words", "keys": bytes(8)}, "keys"),
    ],
)
def test_a_bin_must_fit_its_field(server, part, field):
    spec = {"dim": 2, "optimizer": {"type": "sgd", "learning_rate": 1}}
    engine = Api(server, "msgpack").create(t=spec, words=spec | {"key": "string"})
    with engine.refuses(422, field=f"gradients.t.{field}"):
        engine.update(gradients={"t": {"keys": bytes(8), "values": bytes(8)} | part})
    engine.api.clean_up()


@pytest.mark.parametrize("route", ["lookup", "update", "search", "tables/u"])
def test_what_cannot_be_decoded_is_400_and_what_is_no_object_is_422(plain, route):
    t, method = plain.create_t(), "PUT" if "/" in route else "POST"
    for status, headers, bodies in [
        (400, {}, [b"", b"{", b"{,}", b'{"\xff": 1}', "{}".encode("utf-16")]),
        (400, MSGPACK, [b"", b"\x81", b"\xc1", b"\xdf\xff\xff\xff\xff"]),
        (422, {}, [b"[]", b"null", b"7", b'{"surprise": 1}']),
        (422, MSGPACK, [b"\x90", b"\xc0", b"\x81\x01\x01", msgpack.packb({"surprise": 1})]),
    ]:
        for body in bodies:
            with refused(status):
                path = f"{t.path}/{route}"
                decoded(plain.server.http.request(method, path, content=body, headers=headers))


@pytest.mark.parametrize("key", ["\ud83d", "\\\ud83d", "\ud83d\n"], ids=ascii)
@pytest.mark.parametrize("after", [[], ["a"], ["a" * 20]])
def test_a_key_cut_inside_an_emoji_is_named(plain, key, after):
    engine, whole = plain.create(t={"dim": 1, "key": "string"}), "\N{GRINNING FACE}"
    path = f"{engine.path}/lookup"
    body = json.dumps({"features": {"t": {"keys": [whole, key, *after]}}})
    with refused(400, "undecodable", says="\\ud83d is half of a surrogate pair"):
        decoded(plain.server.http.post(path, content=body))
    with refused(400, "undecodable", says="truncated"):
        decoded(plain.server.http.post(path, content=body[: body.index("de00") + 4]))


@pytest.mark.parametrize("body", [r'{"\ud8zz": 1}', r'{"\\ud83d"'])
def test_what_only_looks_like_half_an_emoji_is_not_called_one(plain, body):
    reply = plain.server.http.post(f"{plain.create_t().path}/lookup", content=body)
    assert reply.status_code == 400
    assert "surrogate" not in reply.text


def test_json_may_have_a_byte_order_mark_and_come_in_chunks(plain):
    t, body = plain.create_t(), json.dumps(FIRST_ROW).encode("utf-8-sig")
    reply = plain.server.http.post(f"{t.path}/lookup", content=iter([body[:2], body[2:]]))
    assert decoded(reply)["features"]["t"]["values"] == [[1, 2]]


def test_unknown_routes_and_methods_get_the_error_body(plain):
    with refused(404, "route_not_found"):
        plain.call("GET", "/v1/tables")
    reply = plain.send("GET", "/v1/engines/any/lookup")
    assert (reply.status_code, reply.headers["allow"]) == (405, "POST")


@pytest.mark.parametrize("encoding", ["json", "msgpack", "packed"])
def test_bodies_and_replies_of_megabytes(api, random):
    t, rows = api.create(t={"dim": 8}), random_rows(random, 20_000)
    keys = random.integers(-(2**63), 2**63, len(rows))
    t.upsert(keys, rows)
    np.testing.assert_array_equal(t.feature(keys)["values"], rows)


def test_a_large_body_may_be_laid_out_in_any_way(plain, random):
    t, rows = plain.create(t={"dim": 8}), random_rows(random, 4000)
    text = json.dumps(
        {"upsert": {"t": {"keys": [*range(4000)], "values": rows.tolist()}}}, indent=1
    )
    for body in (text, text.replace("],", "] ,"), text.replace("]", "]" + " " * 300_000, 3)):
        t.delete(range(4000))
        decoded(plain.server.http.post(f"{t.path}/update", content=body))
        np.testing.assert_array_equal(t.feature(range(4000))["values"], rows)


@pytest.mark.parametrize(
    ("row", "code", "place"),
    [
        ([0.5] * 7, "wrong_shape", "[6500]"),
        ([0.5] * 7 + [1e39], "not_finite", "[6500][7]"),
        ([0.5] * 7 + [None], "not_finite", "[6500][7]"),
        ([0.5] * 7 + ["NaN"], "not_finite", "[6500][7]"),
        (0.5, "wrong_shape", ""),
    ],
)
def test_a_fault_deep_in_a_large_body_is_found(encoded, row, code, place):
    t, rows = encoded.create(t={"dim": 8}), [[0.123456] * 8] * 7000
    rows[6500] = row
    with t.refuses(422, code, f"upsert.t.values{place}"):
        t.upsert(range(7000), rows)


def test_large_values_that_are_no_array_of_rows_are_refused(encoded):
    t = encoded.create(t={"dim": 8})
    for values in (
        [[0.5] * 400_000],
        "x" * 300_000,
        "]," * 150_000,
        {"a": [[0.5] * 8] * 9000},
        [["],"] * 8] * 9000,
    ):
        with t.refuses(422):
            t.upsert(range(9000), values)


def test_string_keys_that_look_like_syntax_count_as_one_each(encoded):
    t = encoded.create(t={"dim": 2, "key": "string"})
    keys = [f'{number}"keys":[,,,\\' + "," * 600 for number in range(2000)]
    t.upsert(keys, [[1, 2]] * 2000)
    assert t.rows(keys, lengths=[2000]) == [[2000, 4000]]
    reply = t.search(vectors=[[1, 0]] * 2000, k=1, exclude=[["x" * 200, "keys"]] * 2000)
    assert reply["scores"] == [[1]] * 2000


ROW = {"keys": [0], "values": [[9, 9]]}
SPEC = {"dim": 2, "optimizer": {"type": "sgd", "learning_rate": 1, "AGAIN": 2}}


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("update", {"upsert": {"t": ROW}, "AGAIN": {}}, "upsert"),
        ("update", {"upsert": {"t": ROW, "AGAIN": ROW | {"keys": [1]}}}, "upsert.t"),
        ("update", {"delete": {"t": {"keys": [0], "AGAIN": [1]}}}, "delete.t.keys"),
        ("", {"tables": {"t": {"dim": 2}, "AGAIN": {"dim": 8}}}, "tables.t"),
        ("", {"tables": {"t": SPEC}}, "tables.t.optimizer.learning_rate"),
    ],
)
def test_a_write_with_a_repeated_member_is_refused(plain, encoding, route, body, field):
    t, name = plain.create_t(), field.rpartition(".")[2]
    encode = msgpack.packb if encoding == "msgpack" else lambda value: json.dumps(value).encode()
    content = encode(body).replace(encode("AGAIN"), encode(name))
    method, path = ("POST", f"{t.path}/{route}") if route else ("PUT", t.path)
    headers = {"content-type": f"application/{encoding}"}
    with t.refuses(422, "invalid_field", field, says="twice"):
        decoded(plain.server.http.request(method, path, content=content, headers=headers))


@pytest.mark.parametrize(
    ("route", "body", "choices"),
    [
        ("lookup", {"features": {"t": {"keys": [], "combiner": "avg"}}}, "'mean', 'sqrtn', 'sum'"),
        ("lookup", FIRST_ROW | {"dtype": "int8"}, "'bfloat16', 'float16', 'float32'"),
        ("update", {"gradients": {"t": ROW | {"on_missing": 0}}}, "'error', 'initial', 'skip'"),
        ("update", {"upserts": {}}, "delete, upsert, gradients, learning_rates"),
        ("search", {"table": "t", "metric": "l2"}, "'cosine', 'dot'"),
        ("search", {"table": "t", "query": {"ids": []}}, "table, keys, lengths"),
    ],
)
def test_a_wrong_word_is_told_the_right_ones(encoded, route, body, choices):
    with refused(422, says=choices):
        encoded.call("POST", f"/v1/engines/any/{route}", body)


@pytest.mark.parametrize("odd", ["", "x" * 31, "x" * 32, "x" * 255, "x" * 256, "é", "\0", "\x7f"])
def test_many_string_keys_mean_the_same_in_both_encodings(server, plain, random, odd):
    keys, rows = [*(f"item:{n}" for n in range(20)), odd, "last"], random_rows(random, 22)
    t, binary = plain.create(t={"dim": 8, "key": "string"}), Api(server, "msgpack")
    binary.call("POST", f"{t.path}/update", {"upsert": {"t": {"keys": keys, "values": rows}}})
    lookup = {"features": {"t": {"keys": [*keys, "absent"]}}}
    as_text = plain.call("POST", f"{t.path}/lookup", lookup)["features"]["t"]
    as_binary = binary.call("POST", f"{t.path}/lookup", lookup)["features"]["t"]
    assert as_text["missing"] == as_binary["missing"] == [22]
    np.testing.assert_array_equal(np.float32(as_text["values"])[:22], rows)
    assert as_binary["values"] == np.float32(as_text["values"]).tobytes()


@pytest.mark.parametrize("last", [b"\x07", b"\xc0", b"\xc4\x01a", b"\x91\xa1a", b"\xa1\xff"])
def test_one_bad_key_among_many_strings_is_refused(plain, last):
    t = plain.create(t={"dim": 8, "key": "string"})
    body = msgpack.packb({"features": {"t": {"keys": ["a"] * 20 + ["?"]}}}).replace(b"\xa1?", last)
    reply = plain.server.http.post(f"{t.path}/lookup", content=body, headers=MSGPACK)
    assert reply.status_code == (400 if last == b"\xa1\xff" else 422)


@pytest.mark.parametrize("route", ["lookup", "update", "search"])
def test_a_compressed_body_is_refused_by_name(plain, route):
    t = plain.create_t()
    with refused(415, "unsupported_encoding", says="gzip"):
        plain.call("POST", f"{t.path}/{route}", {}, headers={"content-encoding": "gzip"})
