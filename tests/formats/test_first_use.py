"""What a server's start and its first import have to wait for."""

import subprocess
import sys
from pathlib import Path

LOAD_EVERY_FORMAT = """
import gc, importlib, sys
from numba.core.dispatcher import Dispatcher
from app import formats

def kernels():
    return {one for one in gc.get_objects() if type(one).__base__ is Dispatcher and one.signatures}

assert not {"jax", "pyarrow"} & set(sys.modules)
at_the_start = kernels()
assert at_the_start
for name in formats.IMPORT_FORMATS:
    importlib.import_module("app.formats." + name.replace("-", "_"))
assert kernels() == at_the_start, kernels() - at_the_start
"""


def test_the_start_loads_no_format_and_no_format_compiles_a_kernel():
    command = [sys.executable, "-c", LOAD_EVERY_FORMAT]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
