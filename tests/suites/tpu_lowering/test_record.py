"""The record of what the TPU compiler passed, and what the docs make of it."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp

from tests.suites.tpu_lowering import record
from tests.suites.tpu_lowering.listed import KINDS, listed, lower
from tests.suites.tpu_lowering.planted import planted
from tests.suites.tpu_lowering.record import COMPILED, LOWERED, RECORD, fingerprint, standing

ROOT = Path(__file__).parents[3]
MANUAL = (ROOT / "docs/accelerators.md").read_text("utf-8")


def documented():
    """The manual's table, by JAX version and kind."""
    table = re.search(r"^\| program \|.*?(?=\n\n)", MANUAL, re.MULTILINE | re.DOTALL)[0]
    head, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.split("\n")
    )
    return {
        title.removeprefix("JAX "): {row[0].strip("`"): row[column] for row in rows}
        for column, title in enumerate(head)
        if title.startswith("JAX ")
    }


def test_the_manual_says_what_the_record_shows():
    shown = {kind: standing(RECORD.read_text(), jax.__version__, kind) for kind in KINDS}
    assert documented()[jax.__version__] == shown, "correct the table in docs/accelerators.md"


def test_the_manual_has_a_column_for_each_pinned_jax():
    pins = re.findall(r"^jax==(\S+)", (ROOT / "requirements.txt").read_text(), re.MULTILINE)
    assert sorted(documented()) == sorted(pins)
    assert "BASE_IMAGE=python:3.12" in (ROOT / "Dockerfile").read_text(), "lower with its JAX"


def test_the_prose_agrees_with_the_table():
    assert ("The record is empty" in MANUAL) == (not RECORD.read_text())
    unproved = any(LOWERED in column.values() for column in documented().values())
    for page in ("README.md", "docs/accelerators.md", "docs/multi-host.md"):
        assert ("not known to compile" in (ROOT / page).read_text("utf-8")) == unproved, page


def test_a_kind_counts_as_compiled_until_one_of_its_programs_changes(monkeypatch):
    line = f"0.1 scatter {record.fingerprint_of_kind('scatter')} libtpu-0\n"
    assert standing(line, "0.1", "scatter") == COMPILED
    assert standing(line, "0.2", "scatter") == standing(line, "0.1", "gather") == LOWERED
    assert standing("", "0.1", "scatter") == LOWERED

    def with_one_changed(chips, kind):
        *others, last = listed(chips, kind)
        changed = last._replace(program=replace(last.program, bucket=8))
        return [*others, changed if chips == 16 else last]

    monkeypatch.setattr(record, "listed", with_one_changed)
    assert standing(line, "0.1", "scatter") == LOWERED


def test_a_fingerprint_ignores_names_and_sharing_but_no_arithmetic():
    def of(first, second):
        body = planted(lambda table, slots: table[second(first(slots))])
        return fingerprint(lower(body.program, 4))

    @jax.jit
    def at_least_one(slots):
        return jnp.maximum(slots, 1)

    renamed = jax.jit(lambda rows: jnp.maximum(rows, 1))
    altered = jax.jit(lambda rows: jnp.maximum(rows, 2))
    assert of(at_least_one, at_least_one) == of(renamed, at_least_one) == of(renamed, renamed)
    assert len({of(renamed, renamed), of(renamed, altered), of(altered, renamed)}) == 3


def test_a_fingerprint_is_the_same_in_another_process():
    script = """
from tests.suites.tpu_lowering.listed import listed, lower
from tests.suites.tpu_lowering.record import fingerprint
for kind in ("step", "score", "pool"):
    print(fingerprint(lower(listed(4, kind)[-1].program, 4)))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    programs = [listed(4, kind)[-1].program for kind in ("step", "score", "pool")]
    assert printed.split() == [fingerprint(lower(program, 4)) for program in programs]
