"""A step reaches the engine that was read, once, whatever fails or moves meanwhile."""

import time

import pytest
from tpu_embedding_client import Client, ConnectionFailed, Invalid, NotFound, TimedOut
from tpu_embedding_client.torch import Embedding

from tests.suites.pytorch.twins import ADAGRAD, DIM, Twins
from tests.support.relay import Relay, lose_reply, lose_request


@pytest.fixture
def relay(server):
    with Relay(server.port) as running:
        yield running


@pytest.fixture
def relayed(relay):
    with Client(f"http://127.0.0.1:{relay.port}", retries=0) as connected:
        yield connected


def fail_a_step(module, relay, fault):
    def fail(link):
        relay.refusing = True  # Or the call would go on at once, on a new connection.
        fault(link)

    relay.on_next(b"/update", fail)
    with pytest.raises(ConnectionFailed, match="is kept"):
        module.step()
    relay.refusing = False


@pytest.mark.parametrize("fault", [lose_request, lose_reply])
def test_a_failed_step_can_be_called_again(twins, relay, relayed, fault):
    module, version = twins.module(relayed), twins.client.node().version
    twins.backward(module)
    fail_a_step(module, relay, fault)
    assert module.step().version == version + 1
    twins.step_locally()
    twins.assert_same_rows()
    assert module.step() is None


@pytest.mark.parametrize("fault", [lose_request, lose_reply])
def test_a_loop_that_goes_on_after_failed_steps_loses_none(twins, relay, relayed, fault):
    module = twins.module(relayed)
    for _ in range(2):
        twins.backward(module)
        fail_a_step(module, relay, fault)
        twins.step_locally()
        module.zero_grad()
    twins.backward(module)
    module.step()
    twins.step_locally()
    twins.assert_same_rows()


def test_a_step_that_timed_out_and_arrives_late_is_applied_once(twins, relay):
    with Client(f"http://127.0.0.1:{relay.port}", retries=0, timeout=2) as impatient:
        module = twins.module(impatient)
        twins.backward(module)
        relay.flowing.clear()
        with pytest.raises(TimedOut):
            module.step()
        relay.flowing.set()
        module.step()
    twins.step_locally()
    twins.assert_same_rows()


def test_a_table_that_starts_to_train_does_not_double_a_repeat(twins, client, relay, relayed):
    client.add_table(twins.engine, "words", {"dim": DIM})
    module = twins.module(relayed, a=Embedding("t"), words=Embedding())
    module({"words": [1]})["words"].sum().backward()
    assert module.step() is None
    module({"words": [1]})["words"].sum().backward()
    twins.backward(module)
    fail_a_step(module, relay, lose_reply)
    version = client.patch_table(twins.engine, "words", optimizer=ADAGRAD).version
    module.step()
    assert client.node().version == version
    twins.step_locally()
    twins.backward(module)
    twins.assert_same_step(module)


def test_a_step_is_not_repeated_once_the_server_may_have_forgotten_it(
    twins, relay, relayed, monkeypatch
):
    module, now = twins.module(relayed), time.time()
    twins.backward(module)
    fail_a_step(module, relay, lose_reply)
    monkeypatch.setattr(time, "time", lambda: now + 3600)
    with pytest.raises(RuntimeError, match="may have been applied"):
        module.step()
    assert module.step() is None


def test_a_refused_step_keeps_its_gradients_until_zero_grad(twins):
    module = twins.module()
    twins.backward(module)
    with pytest.raises(NotFound, match="typo"):
        module.step(learning_rates={"typo": 1})
    with pytest.raises(TypeError, match="maps tables to rates"):
        module.step(learning_rates=0.1)
    twins.assert_same_step(module)

    (module({"a": [1]})["a"] / 0).sum().backward()
    with pytest.raises(Invalid, match="zero_grad"):
        module.step()
    module.zero_grad()
    twins.backward(module)
    twins.assert_same_step(module)


def test_gradients_go_to_the_engine_that_each_forward_read(twins, client, name):
    alias, later = f"{name}-live", Twins(client, f"{name}-next", twins.device)
    client.set_alias(alias, twins.engine)
    module = twins.module(engine=alias)
    twins.backward(module)
    client.set_alias(alias, later.engine)
    later.backward(module)
    client.set_alias(alias, twins.engine)
    assert module.step().engine == later.engine
    for one in (twins, later):
        one.step_locally()
        one.assert_same_rows()
