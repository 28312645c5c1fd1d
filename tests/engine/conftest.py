import numpy as np
import pytest

from tests.support.programs import SHARED_PROGRAMS
from tpu.engine.bounds import now_microseconds
from tpu.engine.catalog import Catalog
from tpu.engine.changes import EditTables, WriteRows
from tpu.engine.keys import Keys
from tpu.engine.plan_rows import TablePlan, TableUpdate
from tpu.engine.rows import Rows
from tpu.engine.spec import TableSpec
from tpu.node import Node, NodeOptions


class Driver:
    """Stands where the writer does, with engine `e` and its table `t`."""

    def __init__(self, node):
        self.catalog = Catalog(node)

    def apply(self, change):
        self.catalog.apply(self.catalog.prepare(change), self.catalog.version + 1)

    def create(self, **spec):
        self.apply(EditTables("e", {"t": TableSpec(**spec).with_defaults("t")}))

    @property
    def table(self):
        return self.catalog.resolve("e").tables["t"]

    def update(self, **parts):
        write = TablePlan("t", TableUpdate(self.table, **parts)).write(now_microseconds(), {})
        self.apply(WriteRows("e", {"t": write}))

    def upsert(self, keys, values):
        self.update(upsert=Rows(Keys(np.array(keys, np.int64)), np.array(values, np.float32)))


@pytest.fixture(scope="package")
def node():
    node = Node(NodeOptions(platform="cpu", chip_count=2, compilation_cache=SHARED_PROGRAMS))
    node.initialize()
    yield node
    node.close_host()


@pytest.fixture
def driver(node):
    driver = Driver(node)
    yield driver
    driver.catalog.clear()
    assert node.host.memory.used_bytes == node.device.memory.used_bytes == 0
