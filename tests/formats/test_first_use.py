"""What a server's first import has to wait for."""

import subprocess
import sys
from pathlib import Path

LOAD_EVERY_FORMAT = """
import gc, importlib
from numba.core.dispatcher import Dispatcher
from app import formats

def kernels():
    return {one for one in gc.get_objects() if type(one).__base__ is Dispatcher and one.signatures}

at_the_start = kernels()
assert at_the_start
for name in formats.IMPORT_FORMATS:
    importlib.import_module("app.formats." + name.replace("-", "_"))
assert kernels() == at_the_start, kernels() - at_the_start
"""


def test_no_format_brings_a_kernel_that_the_start_has_not_compiled():
    command = [sys.executable, "-c", LOAD_EVERY_FORMAT]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
