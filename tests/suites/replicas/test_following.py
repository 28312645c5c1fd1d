"""Two stores in this process, so that a test can hold what a search or an import would."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp

import pytest

from app.store.files.local import LocalFiles
from app.store.store import Store
from tests.durability.embedded import Embedded
from tests.suites.replicas.cluster import COUNTER, STEP
from tests.support.server import wait_until
from tpu.engine.catalog import Catalog
from tpu.errors import Unavailable
from tpu.node import Node, NodeOptions


@pytest.fixture
def pair(connect, tmp_path, monkeypatch):
    """Each follows the other only when it writes."""
    monkeypatch.setattr("app.store.writing.writer.POLL_SECONDS", 3600)
    with ExitStack() as held:

        def start():
            node = Node(NodeOptions(platform="cpu", memory_limit_bytes=4 << 20))
            node.initialize()
            held.callback(node.close_host)
            held.callback(node.stop_chip_heartbeats)
            files, own = LocalFiles(tmp_path / "shared"), Path(mkdtemp(dir=tmp_path))
            store = Store(Catalog(node), connect(), files, own, 3600)
            held.callback(store.catalog.clear)
            held.callback(store.stop)
            store.writer.start()
            wait_until(lambda: not store.catalog.closed, "recovery")
            return Embedded(store)

        a, b = start(), start()
        a.create("e", t=COUNTER)
        b.update("e", STEP)
        yield a, b


def test_a_long_search_on_one_replica_holds_up_no_write_on_another(pair):
    a, b = pair
    a.update("e", STEP)
    gate = b.catalog.find("e").tables["t"].store.scan_gate
    with ThreadPoolExecutor(1) as pool, gate.reading():
        waiting = pool.submit(b.update, "e", STEP)
        wait_until(lambda: gate._writer, "the write to reach the search")
        a.update("e", STEP)
        assert (waiting.done(), b.catalog.version, a.catalog.version) == (False, 2, 4)
    waiting.result()
    a.store.catch_up()
    assert a.catalog.version == 5
    assert a.contents() == b.contents()


def test_a_replica_whose_import_holds_the_memory_keeps_serving(pair):
    a, b = pair
    large = {"dim": 64, "key": "index", "rows": 10_000}
    holding, done = threading.Event(), threading.Event()

    def load(_task):
        memory = b.catalog.node.host.memory
        memory.charge(3 << 20)
        holding.set()
        done.wait()
        memory.refund(3 << 20)

    work = b.store.operations.run(load)
    try:
        assert holding.wait(30)
        a.create("large", t=large)
        with pytest.raises(Unavailable, match="Long work holds the memory"):
            b.update("e", STEP)
        assert b.catalog.find("e").version == 2
    finally:
        done.set()
    work.result()
    b.update("e", STEP)
    assert b.catalog.version == 4
