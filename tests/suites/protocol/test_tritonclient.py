import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

KEY = {"Authorization": "Bearer key"}
ITEMS = np.array([[1, 2], [3, 4], [5, 6], [7, 8]], np.float32)
USERS = np.array([[0.1, 0.2], [0.3, 0.4]], np.float32)


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


def tensor(name, array, binary=True):
    made = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array, binary_data=binary)


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("recs", headers=dict(KEY))
    assert not client.is_model_ready("absent", headers=dict(KEY))
    assert client.get_server_metadata(headers=dict(KEY))["extensions"] == ["binary_tensor_data"]
    metadata = client.get_model_metadata("recs", headers=dict(KEY))
    described = {
        side: {one["name"]: (one["datatype"], one["shape"]) for one in metadata[side]}
        for side in ("inputs", "outputs")
    }
    assert described == {
        "inputs": {"users": ("BYTES", [-1]), "items": ("INT64", [-1])},
        "outputs": {"users": ("FP32", [-1, 2]), "items": ("FP32", [-1, 2])},
    }


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [None, True, False])
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
def test_infer(client, binary_in, binary_out, dtype):
    keys = np.array([[3, 0, 1], [2, 2, 0]], dtype)
    users = np.array(["Zoë", "ana"], object)
    inputs = [tensor("users", users, binary_in), tensor("items", keys, binary_in)]
    outputs = None
    if binary_out is not None:
        outputs = [triton.InferRequestedOutput(name, binary_out) for name in ("items", "users")]
    result = client.infer("recs", inputs, outputs=outputs, request_id="42", headers=dict(KEY))
    np.testing.assert_array_equal(result.as_numpy("items"), ITEMS[keys], strict=True)
    np.testing.assert_array_equal(result.as_numpy("users"), USERS[::-1], strict=True)
    assert result.get_response()["id"] == "42"


def test_pooling_with_inputs_of_both_forms(client):
    inputs = [
        tensor("items", np.array([0, 1, 3])),
        tensor("items:lengths", np.array([2, 0, 1], np.int32), binary=False),
        tensor("items:weights", np.array([1, 3, 2], np.float32)),
    ]
    options = {"parameters": {"combiner": "mean"}, "priority": 1, "timeout": 60_000_000}
    result = client.infer("recs", inputs, headers=dict(KEY), **options)
    assert result.as_numpy("items").tolist() == [[2.5, 3.5], [0, 0], [7, 8]]


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("recs", {}, "401.*valid key"),
        ("absent", {"headers": dict(KEY)}, "404.*absent"),
        ("recs", {"headers": dict(KEY), "request_compression_algorithm": "gzip"}, "compressed"),
    ],
)
def test_errors_reach_the_caller(client, model, options, cause):
    with pytest.raises(InferenceServerException, match=cause):
        client.infer(model, [tensor("items", np.array([0]))], **options)
