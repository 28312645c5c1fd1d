"""The Open Inference Protocol, written out by hand. tests/suites/protocol has the stock client."""

import json
import struct

import numpy as np
import pytest

from tests.operations.support import ROWS

TABLES = {
    "t": {"dim": 2, "key": "index", "rows": 4},
    "signed": {"dim": 2},
    "unsigned": {"dim": 2, "key": "uint64"},
    "words": {"dim": 2, "key": "string"},
}
KEYS = {
    "t": [0, 1, 2, 3],
    "signed": [-1, 2**53 + 1, 2**53, 7],
    "unsigned": [2**64 - 1, 2**63, 0, 7],
    "words": ["", "é[,]", 'a"b', "\0"],
}
FORMATS = {"INT32": "<i", "INT64": "<q", "UINT64": "<Q", "FP32": "<f"}


@pytest.fixture
def model(server, placement):
    return create_model(server, placement)


@pytest.fixture(scope="module")
def host_model(server):
    return create_model(server, "host")


def create_model(server, placement):
    name = f"oip-{placement}"
    tables = {table: spec | {"placement": placement} for table, spec in TABLES.items()}
    server.call("PUT", f"/v1/engines/{name}", {"tables": tables})
    upsert = {table: {"keys": keys, "values": ROWS} for table, keys in KEYS.items()}
    server.call("POST", f"/v1/engines/{name}/update", {"upsert": upsert})
    return name


def tensor(name, datatype, data, shape=None):
    shape = [len(data)] if shape is None else shape
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def pack(datatype, data):
    if isinstance(data, bytes):
        return data
    if datatype != "BYTES":
        return b"".join(struct.pack(FORMATS[datatype], number) for number in data)
    encoded = [item.encode() if isinstance(item, str) else item for item in data]
    return b"".join(struct.pack("<I", len(item)) + item for item in encoded)


def infer(server, model, inputs, binary, **members):
    if not binary:
        return server.http.post(f"/v2/models/{model}/infer", json={"inputs": inputs, **members})
    packed = [pack(sent["datatype"], sent["data"]) for sent in inputs]
    inputs = [
        sent | {"data": None, "parameters": {"binary_data_size": len(data)}}
        for sent, data in zip(inputs, packed, strict=True)
    ]
    text = json.dumps({"inputs": inputs, **members}).encode()
    headers = {"inference-header-content-length": str(len(text))}
    return server.http.post(
        f"/v2/models/{model}/infer", content=text + b"".join(packed), headers=headers
    )


def outputs(reply):
    assert reply.status_code == 200, reply.text
    at = int(reply.headers.get("inference-header-content-length", len(reply.content)))
    found = {}
    for output in json.loads(reply.content[:at])["outputs"]:
        size = output.get("parameters", {}).get("binary_data_size", 0)
        flat = (
            output["data"] if "data" in output else np.frombuffer(reply.content[at:][:size], "<f4")
        )
        assert np.ndim(flat) == 1
        found[output["name"]] = np.reshape(flat, output["shape"]).tolist()
        at += size
    assert at == len(reply.content)
    return found


@pytest.mark.parametrize("binary", [False, True])
def test_each_key_type_and_shape(server, model, binary):
    inputs = [
        tensor("t", "INT32", [3], shape=[]),
        tensor("words", "BYTES", KEYS["words"], shape=[2, 2]),
        tensor("signed", "INT64", KEYS["signed"]),
        tensor("unsigned", "UINT64", KEYS["unsigned"]),
    ]
    reply = infer(server, model, inputs, binary, parameters={"binary_data_output": binary})
    expected = {"t": ROWS[3], "words": [ROWS[:2], ROWS[2:]], "signed": ROWS, "unsigned": ROWS}
    assert outputs(reply) == expected
    others = [tensor("signed", "BYTES", ["-1", "8"]), tensor("words", "BYTES", [], shape=[2, 0])]
    expected = {"signed": [ROWS[0], [0, 0]], "words": [[], []]}
    assert outputs(infer(server, model, others, binary)) == expected


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(("combiner", "divisor"), [("sum", 1), ("mean", 7), ("sqrtn", 5)])
def test_pooling(server, model, binary, combiner, divisor):
    inputs = [
        tensor("t:weights", "FP32", [3, 4]),
        tensor("t", "INT64", [0, 1]),
        tensor("t:lengths", "INT64", [0, 2], shape=[2, 1]),
    ]
    found = outputs(infer(server, model, inputs, binary, parameters={"combiner": combiner}))
    np.testing.assert_allclose(found["t"], [[[0, 0]], [[15 / divisor, 22 / divisor]]], rtol=1e-6)


def test_nested_data_an_alias_and_a_choice_of_outputs(server, host_model):
    version = server.call("PUT", "/v1/aliases/oip-live", {"engine": host_model})["version"]
    inputs = [
        tensor("t", "INT64", [[0], [3]], shape=[2, 1]),
        tensor("words", "BYTES", [KEYS["words"][1:3]], shape=[1, 2]),
        tensor("signed", "INT64", [7]),
    ]
    wanted = [{"name": "words", "parameters": {"binary_data": False}}, {"name": "t"}]
    parameters = {"binary_data_output": True, "min_version": version}
    reply = infer(server, "oip-live", inputs, False, id="7", outputs=wanted, parameters=parameters)
    assert list(outputs(reply).items()) == [("words", [ROWS[1:3]]), ("t", [[ROWS[0]], [ROWS[3]]])]
    described = json.loads(reply.content[:-16])
    assert (described["id"], described["model_name"]) == ("7", host_model)
    assert described["parameters"]["version"] >= version


def test_a_request_too_large_for_the_event_loop(server, host_model):
    keys = np.arange(100_000) % 4
    found = outputs(infer(server, host_model, [tensor("t", "INT64", keys.tolist())], True))
    assert found["t"] == np.array(ROWS)[keys].tolist()


@pytest.mark.parametrize("binary", [False, True])
def test_large_tensors_of_decimals_and_of_strings(server, host_model, binary):
    places = np.arange(60_000).reshape(-1, 3) % 4
    inputs = []
    for table in ("unsigned", "words"):
        data = np.array([str(key) for key in KEYS[table]], object)[places]
        data = data.ravel() if binary else data
        inputs.append(tensor(table, "BYTES", data.tolist(), places.shape))
    expected = np.array(ROWS)[places].tolist()
    found = outputs(infer(server, host_model, inputs, binary))
    assert found == {"unsigned": expected, "words": expected}


@pytest.mark.parametrize("count", [1, 100_000])
@pytest.mark.parametrize("again", ['"data": [2]', '"name": "signed"'])
def test_a_member_named_twice_is_refused(server, host_model, again, count):
    body = json.dumps({"inputs": [tensor("t", "INT64", [1] * count)]})
    body = body.replace('"data"', f'{again}, "data"')
    reply = server.call("POST", f"/v2/models/{host_model}/infer", status=422, content=body)
    assert "twice" in reply["error"]


ONE = tensor("t", "INT64", [1])
IN_BOTH = [
    ([tensor("absent", "INT64", [1])], 404, "no table 'absent'"),
    ([tensor("t", "INT64", [4])], 422, "Key 4 at position 0"),
    ([tensor("t", "FP32", [1])], 422, "is FP32"),
    ([tensor("words", "INT64", [1])], 422, "Send it as BYTES"),
    ([tensor("signed", "UINT64", [2**63])], 422, "outside the range"),
    ([tensor("unsigned", "INT32", [-1])], 422, "outside the range"),
    ([tensor("t", "INT64", [1], shape=[2])], 422, "needs 2 elements"),
    ([tensor("words", "BYTES", ["a", "b"], shape=[1])], 422, "needs 1 elements"),
    ([tensor("t", "INT64", [1], shape=[-1])], 422, "shape"),
    ([tensor("t", "INT64", [1], shape=[1] * 33)], 422, "32 dimensions"),
    ([tensor("t", "INT64", [1], shape=[2**32, 2**32])], 413, "--max-keys"),
    ([tensor("words", "BYTES", ["x" * 1025])], 413, "--max-key-bytes"),
    ([tensor(f"t{at}", "INT64", []) for at in range(1025)], 413, "--max-features"),
    ([ONE, ONE], 422, "twice"),
    ([ONE, tensor("t:length", "INT32", [1])], 422, "not 't:length'"),
    ([ONE, tensor("t:weights", "FP32", [1])], 422, "needs the input 't:lengths'"),
    ([tensor("t:lengths", "INT32", [0])], 422, "needs the input 't'"),
    ([ONE, tensor("t:lengths", "INT32", [2])], 422, "must sum"),
    ([ONE, tensor("t:lengths", "INT64", [2**32 + 1])], 422, "out of range"),
]
POOLED = [ONE, tensor("t:lengths", "INT32", [1])]


@pytest.mark.parametrize(
    ("binary", "inputs", "status", "cause"),
    [
        *((binary, *case) for case in IN_BOTH for binary in (False, True)),
        (False, [tensor("t", "INT64", [1.5])], 422, "1.5"),
        (False, [tensor("t", "INT64", [[0, 1, 2], [3]], shape=[2, 2])], 422, "not nested as"),
        (False, [tensor("t", "INT64", [[0], []], shape=[2, 1])], 422, "not nested as"),
        (False, [tensor("t", "INT64", [[0], 1], shape=[2, 1])], 422, "not nested as"),
        (False, [tensor("t", "INT64", [[0], [[1]]], shape=[2, 1])], 422, "not nested as"),
        (False, [tensor("signed", "INT32", [0, 2**31])], 422, "2147483648 at position 1"),
        (False, [tensor("signed", "UINT64", [-1])], 422, "-1 at position 0"),
        (False, [tensor("unsigned", "INT32", [2**64 - 1])], 422, "range of INT32"),
        (False, [tensor("unsigned", "INT64", [2**63])], 422, "range of INT64"),
        (False, [tensor("signed", "INT64", ["7"])], 422, "its datatype is INT64"),
        (False, [tensor("signed", "BYTES", ["7", 7])], 422, "its datatype is BYTES"),
        (False, [tensor("t", "INT64", None, shape=[1])], 422, "exactly one"),
        (False, [ONE | {"parameters": {"binary_data_size": 8}}], 422, "must sum to the 0 bytes"),
        (True, [*POOLED, tensor("t:weights", "FP32", [float("nan")])], 422, "nan"),
        (True, [tensor("words", "BYTES", [b"\xff"])], 422, "UTF-8"),
        (True, [tensor("words", "BYTES", [b"\xc3", b"\xa9"])], 422, "UTF-8"),
        (True, [tensor("words", "BYTES", b"\xff\xff\xff\xffab", shape=[1])], 422, "do not split"),
        (True, [tensor("words", "BYTES", b"\1\0", shape=[1])], 422, "do not split"),
    ],
)
def test_a_bad_input_gets_its_cause_as_a_string(server, host_model, binary, inputs, status, cause):
    reply = infer(server, host_model, inputs, binary)
    assert reply.status_code == status, reply.text
    assert cause in reply.json()["error"]


@pytest.mark.parametrize(
    ("members", "status", "cause"),
    [
        ({"outputs": [{"name": "words"}]}, 422, "'words' needs an input"),
        ({"outputs": [{"name": "signed"}] * 2}, 422, "twice"),
        ({"parameters": {"combinr": "mean"}}, 422, "combinr"),
        ({"parameters": {"on_missing": "error"}}, 422, "no row"),
        ({"parameters": {"min_version": 10**9, "timeout": 1}}, 503, "min_version"),
    ],
)
def test_bad_members(server, host_model, members, status, cause):
    reply = infer(server, host_model, [tensor("signed", "INT64", [8])], False, **members)
    assert reply.status_code == status
    assert cause in reply.json()["error"]


@pytest.mark.parametrize("length", ["-1", "x", "99", "3"])
def test_a_wrong_json_length(server, host_model, length):
    headers = {"inference-header-content-length": length}
    server.call("POST", f"/v2/models/{host_model}/infer", {"inputs": []}, 400, headers=headers)
