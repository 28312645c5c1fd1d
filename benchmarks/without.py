"""`python -m benchmarks.without PART serve …`: the server with one part left to a library."""

import sys

import numpy as np
import safetensors.numpy

import app.server  # noqa: F401
from app import cli
from app.api.bodies import arrays, decoding, encodings
from app.api.connections.shortcut import Shortcut
from app.api.reads.templates.shelves import Shelves
from app.store.encoding import rows


def decline(*_):
    return None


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
    case "own packing":
        rows.pack = pack_with_library
    case part:
        sys.exit(f"There is no part {part!r}.")
cli.main()
