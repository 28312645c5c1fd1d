"""When `make tpu-compile` writes its record. The CPU's compiler stands in, on a copy."""

import os
import shutil
import subprocess
import sys

import jax
import pytest

from tests.suites.tpu_lowering.record import COMPILED, LOWERED, RECORD, standing
from tests.support.server import ROOT


@pytest.fixture
def tpu_compile(tmp_path):
    for folder in (".ci", "tests/suites", "tests/support", "tpu"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file in ("pyproject.toml", "tests/conftest.py"):
        shutil.copy(ROOT / file, tmp_path / file)
    copied_record = tmp_path / RECORD.relative_to(ROOT)
    copied_record.write_text("before")
    python = f'exec {sys.executable} "$@" -p tests.suites.tpu_lowering.stand_in'
    for venv in ("311", "312"):
        for name, line in (("pip", "exit ${PIP_STATUS:-0}"), ("python", f"VENV={venv} {python}")):
            program = tmp_path / f".venv-tpu{venv}/bin" / name
            program.parent.mkdir(parents=True, exist_ok=True)
            program.write_text(f"#!/bin/bash\n{line}\n")
            program.chmod(0o755)

    def run(*arguments, **environment):
        command = ["bash", tmp_path / "tests/suites/tpu_compile/run.sh", *arguments]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        return done.returncode, copied_record.read_text(), done.stdout + done.stderr

    return run


def test_a_pass_rewrites_the_record(tpu_compile):
    status, written, output = tpu_compile()
    assert status == 0, output
    assert [line.split()[1] for line in written.splitlines()] == ["create", "proof"] * 2
    assert standing(written, jax.__version__, "proof") == COMPILED
    # The stand-in compiled one of this kind's programs, and that is not the kind.
    assert standing(written, jax.__version__, "create") == LOWERED


@pytest.mark.parametrize(
    ("arguments", "environment", "status", "message"),
    [
        (["-k", "test_a_program"], {}, 0, "the record stays as it was"),
        (["--collect-only"], {}, 0, "the record stays as it was"),
        ([], {"REFUSED": "312 v6e:2x2"}, 1, "the compiler refuses"),
        ([], {"PIP_STATUS": "1"}, 1, "Nothing was compiled"),
    ],
    ids=["a part", "none", "a failure with the second JAX", "no compiler"],
)
def test_nothing_less_does(tpu_compile, arguments, environment, status, message):
    *outcome, output = tpu_compile(*arguments, **environment)
    assert outcome == [status, "before"]
    assert message in output
