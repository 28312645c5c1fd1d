import logging
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from tests.executors.nodes import running_node
from tpu.errors import NoRoom, StartupError, Unavailable
from tpu.executors.interface import Gather
from tpu.executors.row_format import RowFormat
from tpu.node import Node, NodeOptions
from tpu.runtime.clique import Clique
from tpu.runtime.machine import usable_ram_bytes
from tpu.runtime.node_context import SumOfSquares
from tpu.runtime.program import Program

PLAIN = RowFormat("float32", 64)
FIRST_SLOT = np.zeros(1, np.int32)

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="describes a CPU machine")


def heartbeat_threads() -> set[threading.Thread]:
    return {thread for thread in threading.enumerate() if thread.name.endswith("-heartbeat")}


@on_cpu
def test_every_chip_is_listed_with_its_limit():
    with running_node(chip_count=4, memory_limit_bytes=1 << 20) as node:
        assert (node.platform, node.process_id, node.process_count) == ("cpu", 0, 1)
        assert [(chip.ordinal, chip.global_id) for chip in node.chips()] == [
            (ordinal, ordinal) for ordinal in range(4)
        ]
        assert all(chip.healthy and chip.memory_limit_bytes == 1 << 20 for chip in node.chips())
        assert node.host.memory.limit_bytes == 1 << 20


@on_cpu
@pytest.mark.parametrize(("chips", "placement"), [(1, "host"), (4, "device")])
def test_auto_is_the_host_only_on_a_lone_cpu_device(chips, placement):
    with running_node(chip_count=chips) as node:
        assert node.executor_for("auto").placement == placement
        assert (node.executor_for("host"), node.executor_for("device")) == (node.host, node.device)


@on_cpu
def test_host_and_cpu_devices_share_the_machines_ram():
    with running_node(chip_count=1) as node:
        node.host.memory.charge(node.host.memory.limit_bytes)
        with pytest.raises(NoRoom):
            node.device.allocate(PLAIN, 1)


@on_cpu
@pytest.mark.parametrize(("platform", "extra"), [("tpu", "tpu"), ("gpu", "cuda")])
def test_an_absent_platform_fails_the_start(platform, extra):
    node = Node(NodeOptions(platform=platform))
    with pytest.raises(StartupError, match=rf"'{platform}' is not available.*\[{extra}\]"):
        node.initialize()
    node.stop_chip_heartbeats()
    node.close_host()


@on_cpu
@pytest.mark.parametrize("symptom", ["instead of", "link down", "has work|took over"])
def test_a_chip_that_fails_its_proof_fails_the_start_and_leaves_nothing(monkeypatch, symptom):
    compile_for_one, released = Clique.compile_for_one, threading.Event()

    def broken_proof(_numbers):
        if symptom == "link down":
            raise jax.errors.JaxRuntimeError("INTERNAL: link down")
        if symptom != "instead of":
            released.wait()
        return [0]

    def break_third_chip(clique: Clique, program: Program, device):
        assert program == SumOfSquares()
        return broken_proof if device.id == 2 else compile_for_one(clique, program, device)

    monkeypatch.setattr(Clique, "compile_for_one", break_third_chip)
    before = heartbeat_threads()
    node = Node(NodeOptions(chip_count=4, chip_deadline_seconds=1))
    with pytest.raises(StartupError, match=f"chip 2 .*({symptom})"):
        node.initialize()
    released.set()
    for thread in heartbeat_threads() - before:
        assert thread.name == "chip-2-heartbeat"
        thread.join()
    assert node.chips() == []


def test_a_hung_command_shows_and_does_not_block_probes_or_shutdown(monkeypatch):
    entered, released = threading.Event(), threading.Event()
    with running_node(chip_count=1) as node, ThreadPoolExecutor(1) as threads:
        buffer, compiled = node.device.allocate(PLAIN, 1), node.clique.compiled

        def hang(program):
            entered.set()
            released.wait()
            return compiled(program)

        monkeypatch.setattr(node.clique, "compiled", hang)
        node.stop_chip_heartbeats()
        threads.submit(node.device.gather, buffer, FIRST_SLOT)
        try:
            assert entered.wait(60)
            assert node.fault() is None
            monkeypatch.setattr(node.contexts[0], "_deadline_seconds", 0)
            assert "has work" in node.fault()
            assert not node.chips()[0].healthy
            node.close_host()
        finally:
            released.set()


def test_neither_compiling_nor_an_abandoned_read_is_a_hang(monkeypatch):
    with running_node(chip_count=1) as node:
        node.stop_chip_heartbeats()
        monkeypatch.setattr(node.contexts[0], "_deadline_seconds", 0)
        hold, faults = node.clique.hold, []
        monkeypatch.setattr(
            node.clique, "hold", lambda programs: (faults.append(node.fault()), hold(programs))
        )
        buffer = node.device.allocate(PLAIN, 1)
        assert set(faults) == {None}

        node.device.read([Gather(buffer, FIRST_SLOT)])
        for array in jax.live_arrays():
            array.block_until_ready()
        node.contexts[0].beat()
        assert node.fault() is None


def test_shutdown_frees_everything_in_order_and_once(caplog):
    caplog.set_level(logging.INFO, "tpu.node")
    threads, arrays = heartbeat_threads(), len(jax.live_arrays())
    with running_node() as node:
        buffer = node.device.allocate(PLAIN, 1)
        node.host.allocate(PLAIN, 1)
        node.stop_chip_heartbeats()
        node.close_host()
    hooks = [message.partition(":")[0] for message in caplog.messages[1:]]
    assert hooks == ["stop_chip_heartbeats", "close_host"]
    assert node.device.memory.used_bytes == node.host.memory.used_bytes == 0
    assert heartbeat_threads() == threads
    assert len(jax.live_arrays()) <= arrays
    assert node.clique.held_programs() == []
    with pytest.raises(Unavailable):
        node.device.gather(buffer, FIRST_SLOT)


def test_the_compilation_cache_is_private_and_used(tmp_path):
    folder = tmp_path / "cache"
    folder.mkdir()
    folder.chmod(0o777)
    with running_node(chip_count=1, compilation_cache=folder) as node:
        node.device.allocate(RowFormat("float16", 3001), 1, served=False)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert any("Scatter" in file.name for file in folder.iterdir())


def test_a_cache_folder_that_cannot_be_made_fails_the_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StartupError, match="compilation cache"):
        Node(NodeOptions(compilation_cache=tmp_path / "file" / "cache")).initialize()


def test_a_clique_orders_its_chips_and_refuses_repeats():
    devices = jax.devices()
    assert Clique(devices[::-1]).global_ids == tuple(device.id for device in devices)
    with pytest.raises(StartupError):
        Clique([devices[0], devices[0]])


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [("0::/pod/box", "pod/memory.max"), ("4:memory:/pod/box", "memory/memory.limit_in_bytes")],
)
def test_ram_is_the_tightest_cgroup_limit(tmp_path, membership, limit_file):
    files = {
        "proc/self/cgroup": f"3:cpu:/\n{membership}\n",
        "sys/fs/cgroup/pod/box/memory.max": "max\n",
        f"sys/fs/cgroup/{limit_file}": "1000000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_ram_bytes(tmp_path) == 1_000_000
