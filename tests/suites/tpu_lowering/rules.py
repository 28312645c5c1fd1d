"""What a program lowered for a TPU may not do. Sizes are those of one chip's pieces."""

import math
import re
from collections.abc import Iterator
from functools import cache

from jax.extend.mlir import ir

from tests.suites.tpu_lowering.listed import MOST_COLLECTIVE_BYTES, MOST_TEMPORARY_BYTES
from tpu.runtime.program import CHIPS
from tpu.selftest.served import MIB, Served

LANES = 128
# The tape is the smallest array that stays on the chips and is updated.
LEAST_RESIDENT_BYTES = 16 * MIB

SHARD_MAP = "sdy.manual_computation"
# Not a conditional, whose branches need not agree on where a table that they return lies.
PASS_ON = {"func.call", "func.return", "sdy.return", "stablehlo.while", "stablehlo.return"}
READ = {"stablehlo.gather", "stablehlo.slice", "stablehlo.dynamic_slice", "stablehlo.dot_general"}
WRITE = {"stablehlo.scatter", "stablehlo.dynamic_update_slice"}
MAKE = {"stablehlo.broadcast_in_dim", "stablehlo.pad"}
COLLECTIVE = re.compile(r"stablehlo\.(all_\w+|reduce_scatter|collective_\w+)")
# Any other target is some platform's library, or a kernel that only a real compiler can judge.
PLACEMENT = "annotate_device_placement"


def operations(parent) -> Iterator[ir.Operation]:
    for region in parent.regions:
        for block in region.blocks:
            for each in block.operations:
                yield each.operation
                yield from operations(each)


@cache
def parse_type(text: str) -> tuple[tuple[int, ...], int]:
    """The shape and the bits of an element. Tokens and tuples hold nothing."""
    if not (match := re.fullmatch(r"tensor<((?:\d+x)*)(complex<)?\D+(\d+).*>", text)):
        return (), 0
    shape = tuple(int(length) for length in re.findall(r"\d+", match[1]))
    return shape, int(match[3]) * (2 if match[2] else 1)


def shape_of(value) -> tuple[int, ...]:
    return parse_type(str(value.type))[0]


def bytes_of(value) -> int:
    shape, bits = parse_type(str(value.type))
    return math.prod(shape) * math.ceil(bits / 8)


def axes_of(sharding) -> list[str]:
    """For each array of an `sdy` attribute, the mesh axes along its dimensions."""
    return re.findall(r"<@\w+, \[(.*?)\]", str(sharding))


def call_target(operation) -> str | None:
    if operation.name != "stablehlo.custom_call":
        return None
    return ir.StringAttr(operation.attributes["call_target_name"]).value


class Inspection:
    def __init__(self, served: Served, module: ir.Module) -> None:
        self.served = served
        self.module = module  # Its operations are valid only while it lives.
        functions = [each for each in module.body.operations if each.operation.name == "func.func"]
        [self.main] = [each for each in functions if each.name.value == "main"]
        self.whole = [each.operation for each in self.main.entry_block.operations]
        """Operations on whole arrays. All the others are on one chip's pieces."""
        self.all = [each for function in functions for each in operations(function)]
        # The scales of `int8` rows are part of a table, though smaller than the reply.
        self.table_lengths = {
            math.prod(operand.shape)
            for operand in served.program.arguments()
            if operand.sharded and operand.dtype == "uint32"
        }

    def faults(self) -> list[str]:
        rules = (
            self._mesh_edge,
            self._tables_touched,
            self._whole_lines,
            self._collectives,
            self._types_and_calls,
        )
        return list(dict.fromkeys(fault for rule in rules for fault in rule()))

    def collectives(self) -> list[ir.Operation]:
        return [each for each in self.all if COLLECTIVE.fullmatch(each.name)]

    def _is_table(self, piece) -> bool:
        return (
            bytes_of(piece) > MOST_TEMPORARY_BYTES
            or math.prod(shape_of(piece)) in self.table_lengths
        )

    def _mesh_edge(self) -> Iterator[str]:
        for operation in self.whole:
            if operation.name == SHARD_MAP:
                yield from self._arguments(operation)
                yield from self._results(operation)
            elif operation.name != "func.return" and call_target(operation) != PLACEMENT:
                yield f"resharded: {operation.name} is outside shard_map, and may move its operand"

    def _arguments(self, shard_map) -> Iterator[str]:
        pieces = shard_map.regions[0].blocks[0].arguments
        wanted = axes_of(shard_map.attributes["in_shardings"])
        declared = dict(zip(self.main.arguments, self._attributes("arg_attrs"), strict=True))
        for whole, piece, axes in zip(shard_map.operands, pieces, wanted, strict=True):
            if self._is_table(piece):
                yield from self._table_at_edge(piece, axes, declared.get(whole, {}))

    def _results(self, shard_map) -> Iterator[str]:
        pieces = list(shard_map.regions[0].blocks[0].operations)[-1].operands
        given = axes_of(shard_map.attributes["out_shardings"])
        returned = list(self.whole[-1].operands)
        declared = dict(zip(returned, self._attributes("res_attrs"), strict=True))
        aliased = [
            returned[ir.IntegerAttr(each["tf.aliasing_output"]).value]
            for each in self._attributes("arg_attrs")
            if "tf.aliasing_output" in each
        ]
        argument_types = [each.type for each in self.main.arguments]
        for whole, piece, axes in zip(shard_map.results, pieces, given, strict=True):
            if self._is_table(piece):
                yield from self._table_at_edge(piece, axes, declared.get(whole, {}))
                in_place = not self.served.makes_table
            else:
                resident = whole in declared and bytes_of(piece) >= LEAST_RESIDENT_BYTES
                in_place = resident and whole.type in argument_types
            if in_place and whole not in aliased:
                yield f"not aliased: the result {piece.type} reuses no argument"

    def _table_at_edge(self, piece, axes: str, declared: dict) -> Iterator[str]:
        shape = shape_of(piece)
        if len(shape) != 2 or shape[1] % LANES:
            yield f"unpacked: {piece.type} is not lines of a multiple of {LANES}"
        elif axes != f'{{"{CHIPS}"}}, {{}}':
            yield f"resharded: the lines of {piece.type} are not dealt to the chips"
        # Between two shardings the compiler adds a collective, which no operation shows.
        if axes_of(declared.get("sdy.sharding")) != [axes]:
            yield f"resharded: {piece.type} is placed otherwise outside shard_map than in it"

    def _attributes(self, name: str) -> list[dict]:
        if name not in self.main.attributes:
            count = self.main.type.inputs if name == "arg_attrs" else self.main.type.results
            return [{} for _ in count]
        return [
            {named.name: named.attr for named in ir.DictAttr(each)}
            for each in ir.ArrayAttr(self.main.attributes[name])
        ]

    def _tables_touched(self) -> Iterator[str]:
        for operation in self.all:
            if operation.name in PASS_ON or operation in self.whole:
                continue
            operands, results = list(operation.operands), list(operation.results)
            if operation.name in READ:
                must_be_small = results
            elif operation.name in WRITE:
                must_be_small = operands[1:]
            elif operation.name in MAKE and self.served.makes_table:
                must_be_small = []
            else:
                must_be_small = operands + results
            for value in filter(self._is_table, must_be_small):
                yield f"table-sized: {operation.name} on {value.type}"

    def _whole_lines(self) -> Iterator[str]:
        for operation in self.all:
            if operation.name == "stablehlo.gather":
                width = list(ir.DenseI64ArrayAttr(operation.attributes["slice_sizes"]))[-1:]
            elif operation.name == "stablehlo.scatter":
                numbers = str(operation.attributes["scatter_dimension_numbers"])
                is_window = "update_window_dims" in numbers
                width = list(shape_of(operation.operands[-1]))[-1:] if is_window else [1]
            else:
                continue
            table = operation.operands[0]
            if self._is_table(table) and width != [shape_of(table)[-1]]:
                yield f"part of a line: {operation.name} on {table.type}"

    def _collectives(self) -> Iterator[str]:
        for operation in self.collectives():
            if self.served.program.recoverable:
                yield "collective: the other hosts would wait for one that could not start this"
            for value in (*operation.operands, *operation.results):
                if bytes_of(value) > MOST_COLLECTIVE_BYTES:
                    yield f"collective: {operation.name} moves {value.type}"

    def _types_and_calls(self) -> Iterator[str]:
        results = (value for operation in self.all for value in operation.results)
        for text in {str(value.type) for value in (*self.main.arguments, *results)}:
            if parse_type(text)[1] >= 64:
                yield f"64-bit: {text}"
        for operation in self.all:
            if call_target(operation) not in (None, PLACEMENT):
                yield f"foreign call: {call_target(operation)}"
