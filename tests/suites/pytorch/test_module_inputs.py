"""The module reads what `nn.Embedding` and `nn.EmbeddingBag` read, and gives what they give."""

import numpy as np
import pytest
import torch
from torch.nn.functional import embedding, embedding_bag
from tpu_embedding_client import Invalid
from tpu_embedding_client.torch import Bags, Embedding, EmbeddingBag

from tests.suites.pytorch.twins import ADAGRAD, DIM, assert_close


def assert_same_training(twins, module, ours, theirs):
    assert_close(ours, theirs)
    upstream = torch.randn_like(theirs)
    ours.backward(upstream)
    theirs.backward(upstream)
    twins.assert_same_step(module)


@pytest.mark.parametrize("padding_idx", [None, 0])
@pytest.mark.parametrize("shape", [(), (50,), (5, 4, 3)])
def test_ids_of_any_shape(twins, shape, padding_idx):
    module, ids = twins.module(t=Embedding(padding_idx=padding_idx)), twins.ids(*shape)
    theirs = embedding(ids, twins.weight, padding_idx)
    assert_same_training(twins, module, module({"t": ids.int()})["t"], theirs)


@pytest.mark.parametrize("padding_idx", [None, 3])
@pytest.mark.parametrize("pooling", ["mean", "sum", "weights", "learned weights"])
@pytest.mark.parametrize("layout", ["matrix", "offsets", "last offset"])
def test_bags(twins, layout, pooling, padding_idx):
    ids, offsets = twins.ids(6, 5), None
    ids[0] = ids[2, 2] = 3
    if layout != "matrix":
        ids, offsets = ids.ravel(), ids.new_tensor([0, 0, 5, 6, 6, 19, 30])
    options = {
        "mode": "mean" if pooling == "mean" else "sum",
        "padding_idx": padding_idx,
        "include_last_offset": layout == "last offset",
    }
    ours = theirs = None
    if "weights" in pooling:
        drawn = torch.randn(ids.shape, device=twins.device)
        ours, theirs = (drawn.clone().requires_grad_("learned" in pooling) for _ in range(2))
    module = twins.module(t=EmbeddingBag(**options))

    pooled = module({"t": Bags(ids, offsets, ours)})["t"]
    expected = embedding_bag(ids, twins.weight, offsets, per_sample_weights=theirs, **options)
    assert_same_training(twins, module, pooled, expected)
    if "learned" in pooling:
        assert_close(ours.grad, theirs.grad)


def test_empty_inputs(twins):
    module, none = twins.module(a=Embedding("t"), b=EmbeddingBag("t")), twins.ids(0)
    rows = module({"a": twins.ids(3, 0), "b": Bags(none, none)})
    assert (rows["a"].shape, rows["b"].shape) == ((3, 0, DIM), (0, DIM))
    (rows["a"].sum() + rows["b"].sum()).backward()
    assert module.step() is None
    assert module({"b": Bags([], [0, 0])})["b"].tolist() == [[0] * DIM] * 2


@pytest.mark.parametrize(
    ("key", "keys", "padding"),
    [
        ("string", ["ana", "bo"], ""),
        ("int64", [-(2**63), 2**63 - 1], -1),
        ("uint64", [2**64 - 1, 2**53 + 1], 0),
    ],
)
def test_keys_that_are_no_row_numbers(twins, client, key, keys, padding):
    sgd = {"type": "sgd", "learning_rate": 1}
    client.add_table(twins.engine, "k", {"dim": 1, "key": key, "optimizer": sgd})
    client.upsert(twins.engine, "k", keys, [[1], [3]])
    module = twins.module(k=Embedding(), bag=EmbeddingBag("k", padding_key=padding))

    rows = module({"k": tuple(keys), "bag": [keys, [keys[1], padding]]})
    assert (rows["k"].tolist(), rows["bag"].tolist()) == ([[1], [3]], [[2], [3]])
    (rows["k"].sum() + rows["bag"].sum()).backward()
    module.step()
    assert client.lookup(twins.engine, "k", keys).tolist() == [[-0.5], [0.5]]
    assert client.get_engine(twins.engine).tables["k"].rows == 2


def test_outputs_follow_the_modules_device_and_dtype(twins):
    module, ids = twins.module().bfloat16(), twins.ids(9)
    theirs = embedding(ids, twins.weight).bfloat16()
    assert_same_training(twins, module, module({"a": ids.cpu().numpy()})["a"], theirs)


def test_an_unknown_key_can_be_an_error(twins, client):
    client.add_table(twins.engine, "known", {"dim": DIM, "optimizer": ADAGRAD})
    with pytest.raises(Invalid, match="77"):
        twins.module(known=Embedding(on_missing="error"))({"known": [77]})


FLAT = torch.arange(4)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (FLAT, "by feature name"),
        ({"other": FLAT}, "not one of the features"),
        ({"one": FLAT.float()}, "holds float32"),
        ({"one": FLAT > 1}, "holds bool"),
        ({"one": [1, True]}, "is bool"),
        ({"one": Bags(FLAT)}, "takes ids"),
        ({"sum": FLAT}, "without offsets"),
        ({"sum": Bags(FLAT[None], [0])}, "with offsets"),
        ({"sum": (FLAT, FLAT)}, "go in Bags"),
        ({"sum": [[1], [2, 3]]}, "differ in length"),
        ({"sum": torch.nested.nested_tensor([FLAT], layout=torch.jagged)}, "nested"),
        ({"sum": Bags(FLAT, [0.0])}, "flat integers"),
        ({"sum": Bags(FLAT, [1, 2])}, "start at 0"),
        ({"sum": Bags(FLAT, np.array([0, 3, 2], np.uint8))}, "never fall"),
        ({"sum": Bags(FLAT, [0, 5])}, "not pass the number of ids, 4"),
        ({"last": Bags(FLAT, [0, 3])}, "end at the number of ids, 4"),
        ({"last": Bags(FLAT, [0, 4], torch.ones(4))}, 'need mode="sum"'),
        ({"sum": Bags(FLAT.view(1, 4), None, torch.ones(4, 1))}, "the ids' shape"),
    ],
)
def test_bad_inputs_are_named(twins, inputs, cause):
    module = twins.module(
        one=Embedding("t"),
        sum=EmbeddingBag("t", mode="sum"),
        last=EmbeddingBag("t", include_last_offset=True),
    )
    with pytest.raises((TypeError, ValueError), match=cause):
        module(inputs)


def test_bad_features_are_named(twins):
    with pytest.raises(ValueError, match="not 'max'"):
        EmbeddingBag(mode="max")
    with pytest.raises(ValueError, match="padding_key=-1"):
        Embedding(padding_idx=-1)
    with pytest.raises(ValueError, match="not both"):
        Embedding(padding_idx=0, padding_key=0)
    with pytest.raises(TypeError, match="Feature 't' must be"):
        twins.module(t=torch.nn.Embedding(2, 2))
