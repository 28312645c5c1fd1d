import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
CALLER = """from tpu.callee import constant
from tpu.native import INT, kernel
@kernel(INT)
def add(number):
    return number + constant()
"""
CALLEE = "from tpu.native import inline\n@inline\ndef constant():\n    return {}\n"


def test_a_kernel_is_compiled_again_when_one_that_it_calls_has_changed(tmp_path):
    package = tmp_path / "tpu"
    package.mkdir()
    for name in ("__init__.py", "native.py"):
        shutil.copy(ROOT / "tpu" / name, package)
    (package / "caller.py").write_text(CALLER)
    command = [sys.executable, "-c", "from tpu.caller import add; print(add(1))"]
    for constant in (1, 20):
        (package / "callee.py").write_text(CALLEE.format(constant))
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        assert int(subprocess.check_output(command, cwd=tmp_path, env=env)) == 1 + constant
