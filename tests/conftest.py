"""The environment here is set before JAX is imported, and servers inherit it."""

import os

import pytest

from tests.support.server import Server

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ["JAX_NUMPY_DTYPE_PROMOTION"] = "strict"
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["TPU_SKIP_MDS_QUERY"] = "1"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server on two devices, for every test that needs no flags. Name engines uniquely."""
    with Server(tmp_path_factory.mktemp("shared") / "data", devices=2, brisk=True) as running:
        yield running


@pytest.fixture(params=["host", "device"])
def placement(request):
    return request.param
