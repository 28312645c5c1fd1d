"""The TPUs that every listed program is compiled for."""

from functools import cache

from jax.experimental import topologies

from tests.suites.tpu_lowering.listed import KINDS, listed
from tpu.runtime.clique import Clique
from tpu.selftest.served import Served

GENERATIONS = ("v4:2x2x1", "v5e:2x2", "v5p:2x2x1", "v6e:2x2", "tpu7x:2x2x1")
FOUR_HOSTS = "v5e:4x4"
CHIPS_IN = dict.fromkeys(GENERATIONS, 4) | {FOUR_HOSTS: 16}


@cache
def clique_of(topology: str) -> Clique:
    return Clique(topologies.get_topology_desc(topology_name=topology, platform="tpu").devices)


def every_case() -> list[tuple[str, Served]]:
    return [
        (topology, served)
        for topology, chips in CHIPS_IN.items()
        for kind in KINDS
        for served in listed(chips, kind)
    ]
