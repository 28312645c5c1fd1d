"""Whatever a program does between a forward and a step, the rows end up as PyTorch's do."""

import gc

import pytest
import torch
from tpu_embedding_client import Feature
from tpu_embedding_client.torch import Embedding

from tests.suites.pytorch.twins import DIM, RATE, ROWS, assert_close


def a_table_used_twice(forward, a, b):
    rows = forward({"a": a, "b": b})
    (rows["a"] * rows["b"]).sum().backward()


def an_output_used_twice(forward, a, b):
    rows = forward({"a": a})["a"]
    (rows.sin().sum() + rows.square().sum()).backward()


def two_forwards_and_one_backward(forward, a, b):
    (forward({"a": a})["a"] * forward({"a": b})["a"]).sum().backward()


def accumulation(forward, a, b):
    for ids in (a, b, a[:3]):
        forward({"a": ids})["a"].sin().sum().backward()


def backward_twice(forward, a, b):
    rows = forward({"a": a, "b": b})
    rows["a"].sin().sum().backward(retain_graph=True)
    (rows["a"] * rows["b"]).sum().backward()


def forwards_without_backward(forward, a, b):
    forward({"a": b})
    forward({"a": a})["a"].sum().backward()
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not forward({"a": b})["a"].requires_grad


def edits_in_place(forward, a, b):
    rows = forward({"a": a})["a"]
    rows[0] = 5
    upstream = torch.ones_like(rows)
    rows.mul_(2).relu_().backward(upstream)
    forward({"a": b})["a"].backward(upstream)
    upstream.zero_()


def a_gradient_penalty(forward, a, b):
    rows = forward({"a": a})["a"]
    (slope,) = torch.autograd.grad(rows.sin().sum(), rows, create_graph=True)
    slope.square().sum().backward()


def checkpointing(forward, a, b):
    def loss(ids):
        return forward({"a": ids})["a"].sin().sum()

    torch.utils.checkpoint.checkpoint(loss, a, use_reentrant=False).backward()


def compiled(forward, a, b):
    torch.compile(lambda: forward({"a": a})["a"].sin().sum(), backend="eager")().backward()


@pytest.mark.parametrize(
    "program",
    [
        a_table_used_twice,
        an_output_used_twice,
        two_forwards_and_one_backward,
        accumulation,
        backward_twice,
        forwards_without_backward,
        edits_in_place,
        a_gradient_penalty,
        checkpointing,
        # The compiler causes this warning after any break in a graph, and hides it from users.
        pytest.param(compiled, marks=pytest.mark.filterwarnings("ignore:The .grad attribute")),
    ],
)
def test_it_is_one_step_and_the_same_as_pytorchs(twins, program):
    module = twins.module()
    for _ in range(2):
        ids = twins.ids(2, 12)
        program(module, *ids)
        program(twins.local, *ids)
        twins.assert_same_step(module)
    assert module.step() is None


def test_a_retained_graph_serves_two_steps(twins):
    module, inputs = twins.module(), {"a": twins.ids(9)}
    losses = [forward(inputs)["a"].sum() for forward in (module, twins.local)]
    for _ in range(2):
        torch.autograd.backward(losses, retain_graph=True)
        twins.assert_same_step(module)


def test_ids_may_be_overwritten_after_the_forward(twins):
    module, ids = twins.module(), twins.ids(9)
    twins.local({"a": ids})["a"].sum().backward()
    rows = module({"a": ids})["a"]
    ids.zero_()
    rows.sum().backward()
    twins.assert_same_step(module)


def test_an_output_without_a_gradient_inserts_no_rows(twins, client):
    module = twins.module()
    module({"a": [ROWS], "b": [ROWS + 1]})["a"].sum().backward()
    module.step()
    assert client.lookup_features(twins.engine, {"t": [ROWS, ROWS + 1]}).missing["t"] == [1]


def test_autograd_grad_collects_nothing(twins):
    module = twins.module()
    twins.backward(module)
    torch.autograd.grad(module({"a": twins.ids(9)})["a"].sum(), list(module.parameters()))
    twins.assert_same_step(module)


def test_nothing_outlives_its_outputs_or_its_step(twins):
    def features_alive():
        return sum(type(thing) is Feature for thing in gc.get_objects())

    module = twins.module()
    gc.collect()
    before = features_alive()
    rows = module({"a": twins.ids(9)})
    assert features_alive() == before + 1
    del rows
    twins.backward(module)
    module.step()
    assert features_alive() == before


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("of", ["module", "parent", "optimizer"])
def test_zero_grad_discards_what_came_before_it(twins, of, set_to_none):
    module, inputs = twins.module(), {"a": twins.ids(9)}
    parent = torch.nn.Sequential(module)
    owners = {"module": module, "parent": parent, "optimizer": torch.optim.SGD(parent.parameters())}
    module({"a": twins.ids(9)})["a"].sum().backward()
    losses = [forward(inputs)["a"].sum() for forward in (module, twins.local)]
    owners[of].zero_grad(set_to_none)
    torch.autograd.backward(losses)
    twins.assert_same_step(module)


def test_a_step_after_an_optimizers_zero_grad_warns(twins):
    module = twins.module()
    twins.backward(module)
    torch.optim.SGD(module.parameters()).zero_grad()
    with pytest.warns(UserWarning, match="discarded") as caught:
        assert module.step() is None
    assert caught[0].filename == __file__


def test_clipping_and_stepping_all_parameters_leaves_the_tables_gradients(twins):
    module = twins.module()
    twins.backward(module)
    assert torch.nn.utils.clip_grad_norm_(module.parameters(), 1e-12) < 1e-15
    torch.optim.AdamW(module.parameters()).step()
    twins.assert_same_step(module)


def test_a_frozen_module_and_a_table_without_an_optimizer(twins, client):
    client.add_table(twins.engine, "words", {"dim": DIM})
    client.upsert(twins.engine, "words", [1], [[2] * DIM])
    module, ids = twins.module(a=Embedding("t"), words=Embedding()), twins.ids(9)
    for _ in range(2):
        rows = module({"a": ids, "words": [1]})
        (rows["a"] * rows["words"]).sum().backward()
        (twins.local({"a": ids})["a"] * 2).sum().backward()
        twins.assert_same_step(module)
    assert not module.requires_grad_(False)({"a": ids})["a"].requires_grad


def test_a_schedule_and_a_loss_scale(twins):
    module, inputs = twins.module(), {"a": twins.ids(9)}
    for rate in (RATE / 2, RATE * 3):
        twins.optimizer.param_groups[0]["lr"] = rate
        (1024 * module(inputs)["a"].sin().sum()).backward()
        twins.local(inputs)["a"].sin().sum().backward()
        twins.assert_same_step(module, learning_rates={"t": torch.tensor(rate)}, scale=1 / 1024)


def test_prefetched_rows_train_and_may_be_a_step_old(twins):
    module, ids = twins.module(), twins.ids(9)
    twins.backward(module)
    stale, sent = twins.local({"a": ids})["a"], ids.clone()
    ahead = module.prefetch({"a": sent})
    sent.zero_()
    ahead.pulled.result()
    twins.assert_same_step(module)

    module(ahead)["a"].zero_()
    rows = module(ahead)["a"]
    assert_close(rows, stale)
    torch.autograd.backward([rows.sin().sum(), stale.sin().sum()])
    twins.assert_same_step(module)


def test_under_distributed_data_parallel(twins, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = (tmp_path / "store").as_uri()
    torch.distributed.init_process_group("gloo", store, rank=0, world_size=1)
    try:
        module = twins.module()
        wrapped = torch.nn.parallel.DistributedDataParallel(module)
        for _ in range(3):
            wrapped.zero_grad(set_to_none=False)
            twins.backward(wrapped)
            twins.assert_same_step(module)
    finally:
        torch.distributed.destroy_process_group()
