"""Programs written for a test, most of them with a fault."""

from collections.abc import Callable
from dataclasses import dataclass

from tpu.runtime.program import Operand, Program
from tpu.selftest.served import Served

LINES = 1 << 20
SLOTS = Operand((4096,), "int32")
TABLE = Operand((LINES, 128), "uint32", sharded=True)


@dataclass(frozen=True)
class Planted(Program):
    body: Callable
    operands: tuple[Operand, ...]
    results: tuple[bool, ...]

    def arguments(self):
        return self.operands

    def sharded_results(self):
        return self.results

    def on_chip(self, *arguments):
        results = self.body(*arguments)
        return results if isinstance(results, tuple) else [results]


def planted(body, table=TABLE, results=(True,)) -> Served:
    """`body` takes one chip's table and slots."""
    return Served("gather", "planted", "", Planted(body, (table, SLOTS), results))


def gather(table, slots):
    return table[slots]


UNPACKED_GATHER = planted(gather, Operand((2 * LINES, 64), "float32", sharded=True))
