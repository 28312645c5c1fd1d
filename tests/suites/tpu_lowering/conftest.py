"""The environment here is set before JAX is imported."""

import os

os.environ.update(
    JAX_PLATFORMS="cpu",
    JAX_NUM_CPU_DEVICES="4",
    # Nothing is run, and memory is assigned before machine code is made.
    XLA_FLAGS="--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true",
)
