"""Loads libtpu as a compiler only. `make tpu-compile` runs this folder."""

import os
from importlib import metadata
from pathlib import Path

import pytest

os.environ.update(
    JAX_PLATFORMS="cpu",
    TPU_SKIP_MDS_QUERY="1",
    TPU_ACCELERATOR_TYPE="v5litepod-4",
    TPU_WORKER_HOSTNAMES="localhost",
    TPU_WORKER_ID="0",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--fingerprints", type=Path, help="a file to write if every program passes on every slice"
    )


def pytest_terminal_summary(terminalreporter, exitstatus, config) -> None:
    findings: dict[str, list] = {}
    for report in terminalreporter.getreports("passed"):
        for name, value in report.user_properties:
            findings.setdefault(name, []).append(value)
    compiled = findings.pop("compiled", [])
    terminalreporter.section(f"JAX {metadata.version('jax')}, libtpu {metadata.version('libtpu')}")
    for name, values in sorted(findings.items()):
        summary = max(values) if isinstance(values[0], float) else ", ".join(dict.fromkeys(values))
        terminalreporter.line(f"{name}: {summary}")
    nothing_left_out = not terminalreporter.stats.keys() & {"deselected", "skipped"}
    if exitstatus == pytest.ExitCode.OK and nothing_left_out and config.getoption("--fingerprints"):
        write_fingerprints(config.getoption("--fingerprints"), compiled)


def write_fingerprints(file: Path, compiled: list) -> None:
    from tests.suites.tpu_compile.slices import every_case
    from tests.suites.tpu_lowering.listed import KINDS
    from tests.suites.tpu_lowering.record import fingerprint_of_kind

    if set(compiled) == set(every_case()):
        jax, libtpu = metadata.version("jax"), metadata.version("libtpu")
        file.write_text(
            "".join(f"{jax} {kind} {fingerprint_of_kind(kind)} libtpu-{libtpu}\n" for kind in KINDS)
        )
