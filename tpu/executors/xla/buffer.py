"""Rows on the chips."""

import threading
from typing import NamedTuple

from tpu.executors.interface import Buffer
from tpu.executors.row_format import RowFormat
from tpu.executors.xla.layout import Layout, Shard
from tpu.executors.xla.programs.catalog import BufferPrograms
from tpu.executors.xla.sharded_device import Handle


class Storage(NamedTuple):
    """A buffer at one capacity."""

    shard: Shard
    arrays: tuple[Handle, ...]
    programs: BufferPrograms


class XlaBuffer(Buffer):
    storage: Storage
    """Growth replaces it. Hold the device's `order` from reading it to issuing a command on it."""

    def __init__(self, row_format: RowFormat, *, served: bool) -> None:
        super().__init__(row_format)
        self.layout = Layout.of(row_format)
        self.served = served
        self.changing = threading.Lock()
        """Keeps a write from landing in arrays that growth has already copied."""
