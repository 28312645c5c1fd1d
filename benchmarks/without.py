"""`python -m benchmarks.without PART serve …`: the server with one part left to a library."""

import sys

import numpy as np
import prometheus_client
import safetensors.numpy

import app.server  # noqa: F401
from app import cli, metrics
from app.api.bodies import arrays, decoding, encodings
from app.api.connections.shortcut import Shortcut
from app.api.reads.templates.shelves import Shelves
from app.store.encoding import rows


def decline(*_):
    return None


def count_with_library():
    requests = prometheus_client.Counter("requests", "")
    seconds = prometheus_client.Histogram("seconds", "", buckets=metrics._SECONDS)
    keys, missing = (prometheus_client.Counter(name, "") for name in ("keys", "missing"))
    metrics.Metrics.count_request = lambda _, __, ___, took: (requests.inc(), seconds.observe(took))
    metrics.Metrics.count_keys = lambda _, count, absent: (keys.inc(count), missing.inc(absent))


def pack_with_library(tensors):
    whole = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    return memoryview(safetensors.numpy.save(whole))


match sys.argv.pop(1):
    case "the shortcut":
        Shortcut.read_head = decline
    case "templates":
        Shelves.learn = decline
    case "keys read in place":
        arrays.keys_in_place = decline
    case "scans":
        decoding.WHOLE_BYTES = encodings.PIECE_BYTES = 1 << 40
    case "own counters":
        count_with_library()
    case "own packing":
        rows.pack = pack_with_library
    case part:
        sys.exit(f"There is no part {part!r}.")
cli.main()
