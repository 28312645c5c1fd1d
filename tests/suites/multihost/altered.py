"""`tpu-embed` with one thing changed: `python -m tests.suites.multihost.altered HOW serve …`."""

import sys
import threading
from dataclasses import replace

from app.cli import main
from tpu.executors.xla.programs.storage import Scatter
from tpu.executors.xla.sharded_device import ShardedDevice
from tpu.executors.xla.tuning import TUNINGS_ACROSS_HOSTS


def command(how):
    return [sys.executable, "-m", "tests.suites.multihost.altered", how]


def before_a_scatter(trouble):
    execute = ShardedDevice._execute

    def troubled(device, command):
        if isinstance(command.program, Scatter):
            trouble()
        return execute(device, command)

    ShardedDevice._execute = troubled


def run_out_of_memory():
    raise MemoryError("in a scatter")


def use_a_tpus_kernels():
    cpu = TUNINGS_ACROSS_HOSTS["cpu"]
    TUNINGS_ACROSS_HOSTS["cpu"] = replace(cpu, whole_lines=True, top_k_buckets=(16,))


if __name__ == "__main__":
    match sys.argv[1]:
        case "failing":
            before_a_scatter(run_out_of_memory)
        case "hanging":
            before_a_scatter(threading.Event().wait)
        case "tpu-kernels":
            use_a_tpus_kernels()
    main(sys.argv[2:], prog_name="tpu-embed")
