"""`python -m benchmarks [NAME...]`: each benchmark in turn, in a process of its own."""

import subprocess
import sys

NAMES = (
    "lookups",
    "ranking",
    "kernels",
    "retrieval",
    "inside",
    "writes",
    "training",
    "durability",
    "files",
    "deltas",
    "interfaces",
    "overload",
    "stalls",
    "own_code",
    "replicas",
    "multihost",
)

for name in sys.argv[1:] or NAMES:
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
