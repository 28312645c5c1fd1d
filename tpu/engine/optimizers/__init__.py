"""Sparse optimizers, one a file. A module here that subclasses `Optimizer` is picked up."""

import importlib
import operator
import pkgutil
from functools import reduce
from typing import TYPE_CHECKING, Annotated, TypeAlias

from pydantic import Field

from tpu.engine.optimizers.base import Optimizer
from tpu.executors.interface import StepProgram

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

OPTIMIZERS: dict[str, type[Optimizer]] = {
    optimizer.model_fields["type"].default: optimizer for optimizer in Optimizer.__subclasses__()
}

if TYPE_CHECKING:
    AnyOptimizer: TypeAlias = Optimizer
else:
    AnyOptimizer = Annotated[reduce(operator.or_, OPTIMIZERS.values()), Field(discriminator="type")]


def usual_programs() -> list[StepProgram]:
    """One of each type. On the host, it serves every dim above 1."""
    return [kind.model_validate({"learning_rate": 0}).program(2) for kind in OPTIMIZERS.values()]


__all__ = ["OPTIMIZERS", "AnyOptimizer", "Optimizer", "usual_programs"]
