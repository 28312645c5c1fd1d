"""Runs optimizer steps on the chips."""

import threading
from collections import OrderedDict
from collections.abc import Mapping

import numpy as np

from tpu.arrays import Floats
from tpu.executors.interface import Stepped, StepProgram
from tpu.executors.xla.padding import cut_into_buckets, padded
from tpu.executors.xla.programs.catalog import step_programs
from tpu.executors.xla.programs.step import Step
from tpu.executors.xla.sharded_device import Execute, ShardedDevice
from tpu.executors.xla.tuning import Tuning

# Nothing says when a table stops using a step, so the least recently used are let go.
_MOST_STEPS = 256


class Stepper:
    def __init__(self, device: ShardedDevice, tuning: Tuning) -> None:
        self._device = device
        self._tuning = tuning
        self._prepared: OrderedDict[StepProgram, dict[int, Step]] = OrderedDict()
        self._lock = threading.RLock()

    def prepare(self, step: StepProgram) -> dict[int, Step]:
        with self._lock:
            if step not in self._prepared:
                programs = step_programs(step, self._tuning)
                self._device.hold(list(programs.values()))
                self._prepared[step] = programs
            self._prepared.move_to_end(step)
            if len(self._prepared) > _MOST_STEPS:
                self._device.release(list(self._prepared.popitem(last=False)[1].values()))
            return self._prepared[step]

    def run(
        self,
        step: StepProgram,
        rows: Floats,
        state: Mapping[str, Floats],
        gradient: Floats,
        settings: Mapping[str, float],
    ) -> Stepped:
        names, values = step.state_names, step.setting_values(settings)
        old = [rows, *(state[name] for name in names)]
        new = [np.empty(block.shape, np.float32) for block in old]
        with self._lock:
            programs = self.prepare(step)
            for stretch, bucket in cut_into_buckets(len(rows), programs):
                blocks = [padded(block[stretch], bucket) for block in (gradient, *old)]
                issued = self._device.issue([Execute(programs[bucket], [values, *blocks])])
                for block, result in zip(new, self._device.copy_from(issued), strict=True):
                    block[stretch] = result[: stretch.stop - stretch.start]
        return new[0], dict(zip(names, new[1:], strict=True))
