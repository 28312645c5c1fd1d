"""Training loops that limit, scale or abandon a backward pass."""

import pytest
import torch


def test_a_backward_that_names_its_inputs(twins):
    module, inputs = twins.module(), {"a": twins.ids(9)}
    other = torch.ones((), device=twins.device, requires_grad=True)
    for forward, own in (module, module.marker), (twins.local, twins.weight):
        torch.autograd.grad(forward(inputs)["a"].sum(), own)
        (forward(inputs)["a"] * other).sum().backward(inputs=[other])
        (forward(inputs)["a"] * other).sin().sum().backward(inputs=[own, other])
    twins.assert_same_step(module)


def test_zero_grad_discards_a_backward_that_failed(twins):
    module, failing = twins.module(), torch.ones((), device=twins.device, requires_grad=True) * 1
    failing.register_hook(lambda _: 1 / 0)
    first = module({"a": twins.ids(9)})["a"]
    with pytest.raises(ZeroDivisionError):
        (first + failing.clone() + module({"a": twins.ids(9)})["a"]).sum().backward()
    torch.optim.SGD(module.parameters()).zero_grad()
    twins.backward(module)
    twins.assert_same_step(module)


def test_a_module_that_is_loaded_or_frozen_on_the_way(twins):
    module = twins.module()
    for _ in range(2):
        twins.backward(module)
        twins.assert_same_step(module)
        module.load_state_dict(module.state_dict(), assign=True)
    loss = module({"a": twins.ids(9)})["a"].sum()
    module.requires_grad_(False)
    loss.backward()
    assert module.step() is None


@pytest.mark.parametrize(("dtype", "first"), [(torch.float16, 2.0**16), (torch.bfloat16, 2.0**100)])
def test_a_grad_scaler_skips_and_backs_off_as_with_local_tables(twins, dtype, first):
    module, inputs = twins.module(), {"a": twins.ids(9)}
    ours, theirs = (torch.amp.GradScaler(twins.device, first) for _ in range(2))
    optimizer = torch.optim.SGD(module.parameters())
    for _ in range(5):
        for scaler, forward, of in (
            (ours, module, optimizer),
            (theirs, twins.local, twins.optimizer),
        ):
            of.zero_grad()
            # Only the first of the two overflows float16 at the middle scales.
            for factor in 4, 1 / 8:
                scaler.scale((forward(inputs)["a"].to(dtype) * factor).float().sum()).backward()
            scale = scaler.get_scale()
            scaler.step(of)
            scaler.update()
        assert ours.get_scale() == theirs.get_scale()
        if ours.get_scale() >= scale:
            module.step(scale=1 / scale)
        twins.assert_same_rows()
