import uuid

import pytest
import torch
from tpu_embedding_client import Client

from tests.suites.pytorch.twins import Twins

# PyTorch warns about its own sparse tensors until it is told either way.
torch.sparse.check_sparse_tensor_invariants.disable()


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    """Of the model. The server's tables are on the CPU either way."""
    return request.param


@pytest.fixture
def client(server, monkeypatch):
    """Examples find the same server through the environment."""
    monkeypatch.setenv("EMBED_URL", server.url)
    with Client() as connected:
        yield connected


@pytest.fixture
def name():
    return f"torch-{uuid.uuid4().hex}"


@pytest.fixture
def twins(client, name, device):
    torch.manual_seed(0)
    return Twins(client, name, device)
