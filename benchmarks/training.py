"""A training step through the PyTorch module and the JAX form, beside the bare client's calls.

`python -m benchmarks.training [ROWS...]`. The rows are spread over 26 Adagrad tables in host
memory, and a batch is 1,024 uniformly drawn ids for each. The trainer has one core and the server
the other.

Every side encodes its ids, makes one lookup and makes one durable update. The bare client sends
ready-made gradients. The module gets those through autograd, and JAX computes them in a jitted
function. No side has dense layers, except in the last row, where both have the same.
"""

import itertools
import statistics
import sys
import time

import jax
import torch
from tpu_embedding_client import Client, Feature
from tpu_embedding_client.torch import Embedding, ServerEmbeddings
from tpu_embedding_client.training import ServerTables

from benchmarks.harness import servers
from benchmarks.harness.data import draws, random_keys, random_rows
from benchmarks.harness.report import row, timed

NAMES = [f"t{number}" for number in range(26)]
BATCH, DIM, ROUNDS, STEPS_A_TURN = 1024, 64, 30, 4
GRADIENTS = {name: random_rows(BATCH, DIM, seed) for seed, name in enumerate(NAMES)}


def loaded(server, rows):
    """Gives endless batches."""
    adagrad, ids = {"type": "adagrad", "learning_rate": 0.01}, {}
    values = random_rows(rows // len(NAMES), DIM)
    for seed, name in enumerate(NAMES):
        keys = random_keys(len(values), seed)
        servers.load_table(server, "bench", name, keys, values, optimizer=adagrad)
        ids[name] = draws(keys, BATCH, 499)
    batches = zip(*ids.values(), strict=True)
    return itertools.cycle([dict(zip(NAMES, batch, strict=True)) for batch in batches])


def bare_steps(client, batches):
    for batch in batches:
        features = {name: Feature(ids) for name, ids in batch.items()}
        found = client.lookup_features("bench", features)
        gradients = {name: (features[name], GRADIENTS[name]) for name in NAMES}
        yield client.update(found.engine, gradients=gradients)


def jax_steps(client, batches):
    tables, upstream = ServerTables(client, "bench"), jax.device_put(GRADIENTS)
    gradients = jax.jit(lambda rows, of_rows: jax.tree.map(jax.numpy.multiply, rows, of_rows))
    for batch in batches:
        pulled = tables.pull(batch)
        yield tables.push(pulled, gradients(pulled.values, upstream))


def module_steps(client, batches, backward, prefetching=False):
    module = ServerEmbeddings(client, "bench", dict.fromkeys(NAMES, Embedding()))
    inputs = ({name: torch.from_numpy(ids) for name, ids in batch.items()} for batch in batches)
    if prefetching:
        inputs = (this for this, _ in itertools.pairwise(map(module.prefetch, inputs)))
    for given in inputs:
        backward(list(module(given).values()))
        yield module.step()


def without_layers():
    upstream = [torch.from_numpy(gradient) for gradient in GRADIENTS.values()]
    return lambda outputs: torch.autograd.backward(outputs, upstream)


def with_layers():
    layers = torch.nn.Sequential(
        torch.nn.Linear(len(NAMES) * DIM, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1)
    )
    return lambda outputs: layers(torch.cat(outputs, 1)).square().mean().backward()


def step_milliseconds(*loops):
    """Each loop's median step, over short turns, so that the server's snapshots hit all alike."""
    times = [[] for _ in loops]
    for _ in range(ROUNDS):
        for loop, of_loop in zip(loops, times, strict=True):
            next(loop)  # It may find its prefetch long done, or another loop's still running.
            of_loop += [timed(loop.__next__) for _ in range(STEPS_A_TURN)]
    return [1000 * statistics.median(of_loop) for of_loop in times]


def own_cpu_milliseconds(loop, steps=20):
    """The server's share of a step would hide what the trainer spends."""
    began = time.process_time()
    for _ in range(steps):
        next(loop)
    return 1000 * (time.process_time() - began) / steps


def measure(rows):
    with servers.embed_server() as server, servers.on_load_core(), Client(server.url) as client:
        batches = loaded(server, rows)
        servers.settle(server.process.pid)
        compared = bare_steps(client, batches), module_steps(client, batches, without_layers())
        bare, module, ahead, jitted, layered, layered_ahead = step_milliseconds(
            *compared,
            module_steps(client, batches, without_layers(), prefetching=True),
            jax_steps(client, batches),
            module_steps(client, batches, with_layers()),
            module_steps(client, batches, with_layers(), prefetching=True),
        )
        bare_cpu, module_cpu = map(own_cpu_milliseconds, compared)
    for work, ours, target in (
        (f"A step through the PyTorch module, {rows:,} rows", module, "<= 1.2x"),
        ("  with prefetching", ahead, ""),
        ("  a JAX pull and push", jitted, ""),
    ):
        row(work, ours, bare, "ms", target, beside="bare client")
    row("  the trainer's own CPU time, with the module", module_cpu, bare_cpu, "ms", beside="bare")
    row("  prefetching, with dense layers", layered_ahead, layered, "ms", beside="without")


def main():
    torch.set_num_threads(1)
    for rows in map(int, sys.argv[1:] or (1_000_000, 10_000_000)):
        measure(rows)


if __name__ == "__main__":
    main()
