"""One table twice: in the server, and as a PyTorch parameter."""

import numpy as np
import torch
from torch.nn.functional import embedding
from tpu_embedding_client.torch import Embedding, ServerEmbeddings

ROWS, DIM, RATE = 20, 4, 0.1
# Under SGD, two steps would pass for one step of their sum.
ADAGRAD = {"type": "adagrad", "learning_rate": RATE}


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


class Twins:
    def __init__(self, client, engine, device):
        self.client, self.engine, self.device = client, engine, device
        rows = torch.randn(ROWS, DIM)
        rows[0] = 0  # As `nn.Embedding` starts a padding row.
        client.create_engine(engine, {"t": {"dim": DIM, "optimizer": ADAGRAD, "placement": "host"}})
        client.upsert(engine, "t", np.arange(ROWS), rows)
        self.weight = rows.to(device).requires_grad_()
        self.optimizer = torch.optim.Adagrad([self.weight], RATE, initial_accumulator_value=0.1)

    def module(self, client=None, engine=None, **features):
        features = features or {"a": Embedding("t"), "b": Embedding("t")}
        module = ServerEmbeddings(client or self.client, engine or self.engine, features)
        return module.to(self.device)

    def ids(self, *shape):
        return torch.randint(ROWS, shape, device=self.device)

    def local(self, inputs):
        """The default module's forward."""
        return {name: embedding(ids, self.weight) for name, ids in inputs.items()}

    def backward(self, module):
        """A new batch's gradients, for both. They do not depend on the rows."""
        inputs, upstream = {"a": self.ids(30)}, torch.randn(30, DIM, device=self.device)
        for forward in (module, self.local):
            forward(inputs)["a"].backward(upstream)

    def step_locally(self):
        self.optimizer.step()
        self.optimizer.zero_grad()

    def assert_same_rows(self):
        rows = self.client.lookup(self.engine, "t", np.arange(ROWS))
        assert_close(torch.from_numpy(rows), self.weight.detach().cpu())

    def assert_same_step(self, module, **options):
        version = self.client.node().version
        updated = module.step(**options)
        self.step_locally()
        self.assert_same_rows()
        assert (updated.engine, updated.version) == (self.engine, version + 1)
