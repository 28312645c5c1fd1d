"""The memory that a program takes on each chip, as the chips' own compiler reports it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tpu.runtime.clique import Clique
from tpu.runtime.program import Program
from tpu.selftest.served import LARGER_BY, MIB, Served

# A GPU's autotuner may pick a kernel with 32 MiB of scratch in one compilation and not the next.
# The smallest array of a table, `int8` scales beside rows of 256 bytes, grows by 48 MiB.
_MOST_GROWTH_BYTES = 40 * MIB


@dataclass(frozen=True, kw_only=True)
class Footprint:
    kind: str
    subject: str
    bucket: str
    temporary_bytes: int = 0
    growth_bytes: int = 0
    """What it takes more on the larger table, in temporaries and results that are no table."""
    aliased_bytes: int = 0
    """Arguments whose memory the results reuse."""
    fault: str | None = None


def measure(clique: Clique, served: Served) -> Footprint:
    """Compiles, and makes no table. What the compiler refuses is a fault."""
    named = Footprint(kind=served.kind, subject=served.subject, bucket=served.bucket)
    try:
        memory = _memory(clique, [served.program, served.on_larger_table or served.program])
    except Exception as error:
        return replace(named, fault=f"the compiler failed: {error}")

    temporary, aliased, _ = memory[0]
    taken, taken_on_larger = (
        temporaries + (0 if served.makes_table else new_results)
        for temporaries, _, new_results in memory
    )
    growth, in_place = taken_on_larger - taken, _in_place_bytes(served.program)
    fault = None
    if aliased < in_place:
        fault = f"aliases {aliased:,} of the {in_place:,} bytes that it must update in place"
    elif growth > _MOST_GROWTH_BYTES:
        fault = f"takes {growth / MIB:,.0f} MiB more on a table {LARGER_BY} times the size"
    return replace(
        named, temporary_bytes=temporary, growth_bytes=growth, aliased_bytes=aliased, fault=fault
    )


def _memory(clique: Clique, programs: list[Program]) -> list[tuple[int, int, int]]:
    """For each, bytes of temporaries, of aliased results, and of the other results."""
    clique.hold(programs)
    compiled = [clique.compiled(program) for program in programs]
    clique.release(programs)
    sizes = []
    for each in compiled:
        if (memory := each.memory_analysis()) is None:
            raise NotImplementedError("it does not report a program's memory")
        aliased = memory.alias_size_in_bytes
        sizes.append((memory.temp_size_in_bytes, aliased, memory.output_size_in_bytes - aliased))
    return sizes


def _in_place_bytes(program: Program) -> int:
    return sum(
        math.prod(operand.shape) * np.dtype(operand.dtype).itemsize
        for operand in program.arguments()
        if operand.donated or (program.alters_table and operand.sharded)
    )
