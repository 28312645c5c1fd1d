"""Fingerprints of lowered programs, and the record of those that the TPU compiler passed."""

import hashlib
import re
from functools import cache
from pathlib import Path

from jax.stages import Lowered

from tests.suites.tpu_lowering.listed import SLICES, listed, lower

RECORD = Path(__file__).parents[1] / "tpu_compile" / "record.txt"
"""Lines of a JAX version, a kind of program, its fingerprint, and the compiler that passed it."""
COMPILED = "compiled for five generations"
LOWERED = "lowered and checked only"

_FUNCTION = re.compile(r"^  func\.func \w+ @([^(]+)(.*?)^  }$", re.MULTILINE | re.DOTALL)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def fingerprint(lowered: Lowered) -> str:
    """Has no locations or names, so that only a change to what is computed alters it."""
    text = lowered.as_text(debug_info=False)
    functions = dict(_FUNCTION.findall(text))

    # Whether JAX repeats a function or shares it depends on what was traced before.
    @cache
    def digest_of(name: str) -> str:
        return digest(re.sub(r"(?<=call @)[^(]+", callee, functions[name]))

    def callee(match: re.Match) -> str:
        return digest_of(match[0]) if match[0] in functions else match[0]

    return digest(
        re.sub(r"module @\S+", "", _FUNCTION.sub("", text)).rstrip("\n}") + digest_of("main")
    )


def fingerprint_of_kind(kind: str) -> str:
    prints = [
        fingerprint(lower(each.program, chips)) for chips in SLICES for each in listed(chips, kind)
    ]
    return digest(" ".join(sorted(prints)))


def standing(record: str, jax_version: str, kind: str) -> str:
    passed = [line.split()[:3] for line in record.splitlines()]
    return COMPILED if [jax_version, kind, fingerprint_of_kind(kind)] in passed else LOWERED
