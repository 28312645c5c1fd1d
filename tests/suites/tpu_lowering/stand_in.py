"""A pytest plugin that puts CPU devices where `make tpu-compile` wants TPUs, and cuts its list."""

import os
from importlib import metadata
from types import SimpleNamespace

import jax
from jax.experimental import topologies

from tests.suites.tpu_lowering import listed

whole_list, installed_version = listed.listed, metadata.version


def devices(topology_name, platform):
    if os.environ.get("REFUSED") == f"{os.environ['VENV']} {topology_name}":
        raise RuntimeError("the compiler refuses")
    return SimpleNamespace(devices=jax.devices())


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if "on_tpus_alone" not in item.name]


topologies.get_topology_desc = devices
metadata.version = lambda name: "0" if name == "libtpu" else installed_version(name)
listed.KINDS = ("create", "proof")
listed.listed = lambda chips, kind: whole_list(chips, kind)[: 1 if kind == "create" else None]
