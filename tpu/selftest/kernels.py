"""Checks every kernel of an executor against NumPy."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

import numpy as np

from tpu.arrays import Floats, Stored
from tpu.engine.optimizers import OPTIMIZERS, Optimizer
from tpu.executors.interface import Buffer, Executor, Gather, Pool
from tpu.executors.row_format import Dtype, RowFormat

# Rows that share a line, and rows that span several.
_DIMS = (48, 200)
FORMATS = [RowFormat(dtype, dim) for dtype in get_args(Dtype) for dim in _DIMS]
_ROWS = 3000
_TOLERANCE = 1e-4


class Mismatch(Exception):
    """A kernel's answer is not NumPy's."""


@dataclass(frozen=True, kw_only=True)
class KernelCheck:
    placement: str
    name: str
    milliseconds: dict[str, float]
    """For each stage that finished."""
    fault: str | None


def check_kernels(executor: Executor[Any]) -> Iterator[KernelCheck]:
    """One check for each row format and each optimizer."""
    for name, check in _checks(executor):
        timer, fault = _Timer(), None
        try:
            check(timer)
        except Exception as error:
            fault = f"{timer.stage}: {error}"
        yield KernelCheck(
            placement=executor.placement, name=name, milliseconds=timer.milliseconds, fault=fault
        )


class _Timer:
    def __init__(self) -> None:
        self.stage = "start"
        self.milliseconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        self.stage, start = stage, time.perf_counter()
        yield
        self.milliseconds[stage] = round((time.perf_counter() - start) * 1e3, 1)


def _checks(executor: Executor[Any]) -> Iterator[tuple[str, Callable[[_Timer], None]]]:
    for row_format in FORMATS:
        yield f"{row_format.dtype} x {row_format.dim}", partial(_check_table, executor, row_format)
    for name, optimizer in OPTIMIZERS.items():
        yield name, partial(_check_step, executor, optimizer(type=name, learning_rate=0.1))


def _check_table(executor: Executor[Any], row_format: RowFormat, timer: _Timer) -> None:
    random = np.random.default_rng(0)
    stored = row_format.encode(random.standard_normal((_ROWS, row_format.dim), np.float32))
    with timer("create"):
        buffer = executor.allocate(row_format, _ROWS)
    try:
        slots = random.permutation(_ROWS).astype(np.int32)
        with timer("write"):
            executor.write(buffer, slots, stored[slots])
        with timer("gather"):
            _expect_bits(executor.gather(buffer, slots), stored[slots])
        _check_pool(executor, buffer, stored, timer)
        _check_search(executor, buffer, row_format.decode(stored), timer)
        # Growth compiles everything again, and is the same program for every width.
        if row_format.dim == _DIMS[0]:
            with timer("grow"):
                executor.reserve(buffer, buffer.capacity + 1)
            _expect_bits(executor.gather(buffer, slots), stored[slots])
    finally:
        executor.free(buffer)


def _check_pool(executor: Executor[Any], buffer: Buffer, stored: Stored, timer: _Timer) -> None:
    random = np.random.default_rng(1)
    lengths = random.integers(0, 40, 256, np.int32)
    slots = random.integers(-1, _ROWS, lengths.sum(), np.int32)
    weights = random.random(len(slots), np.float32)
    first = np.zeros(1, np.int32)
    with timer("pool"):
        sums, row = executor.read([Pool(buffer, slots, lengths, weights), Gather(buffer, first)])()
    terms = buffer.format.decode(stored)[slots] * np.where(slots < 0, 0, weights)[:, None]
    expected = np.zeros(sums.shape)
    np.add.at(expected, np.repeat(np.arange(len(lengths)), lengths), terms)
    _expect_close(sums, expected)
    _expect_bits(row, stored[first])


def _check_search(executor: Executor[Any], buffer: Buffer, rows: Floats, timer: _Timer) -> None:
    random = np.random.default_rng(2)
    live = random.random(_ROWS) < 0.9
    for metric, count, k in (("dot", 1, 10), ("cosine", 20, 100), ("top-1000", 2, 1000)):
        queries = random.standard_normal((count, rows.shape[1]), np.float32)
        with timer(metric):
            scores, slots = executor.search(buffer, live, queries, k, unit_rows=metric == "cosine")
        expected = queries.astype(np.float64) @ rows.T
        if metric == "cosine":
            expected /= np.linalg.norm(rows, axis=1)
        expected[:, ~live] = -np.inf
        _expect_close(scores, -np.sort(-expected, axis=1)[:, :k])
        _expect_close(scores, np.take_along_axis(expected, slots, axis=1))


def _check_step(executor: Executor[Any], optimizer: Optimizer, timer: _Timer) -> None:
    rows, gradient = np.random.default_rng(3).standard_normal((2, _ROWS, _DIMS[0]), np.float32)
    program, settings = optimizer.program(_DIMS[0]), optimizer.settings(0.1, 1)
    state = optimizer.initial_state(rows)
    with timer("prepare"):
        executor.prepare_step(program)
    with timer("step"):
        new_rows, new_state = executor.step(program, rows, state, gradient, settings)
    exact_state = {name: values.astype(np.float64) for name, values in state.items()}
    expected_rows, expected_state = program.rule(
        np, rows.astype(np.float64), exact_state, gradient.astype(np.float64), settings
    )
    _expect_close(new_rows, expected_rows)
    for name, values in expected_state.items():
        _expect_close(new_state[name], values)


def _expect_bits(actual: Stored, expected: Stored) -> None:
    if actual.tobytes() != expected.tobytes():
        raise Mismatch("the rows read are not the rows written")


def _expect_close(actual: Stored, expected: Stored) -> None:
    if not np.allclose(actual, expected, rtol=_TOLERANCE, atol=_TOLERANCE):
        raise Mismatch(f"differs from NumPy by up to {np.abs(actual - expected).max():.3g}")
