"""Turns the settings into the options of this process's node, and of its group of hosts."""

from urllib.parse import urlsplit

from app.settings import Settings
from tpu.engine.optimizers import OPTIMIZERS
from tpu.errors import StartupError, quoted
from tpu.node import NodeOptions
from tpu.runtime.group import Group
from tpu.runtime.joining import GroupOptions

_LAST_PORT = 65535


def node_options(settings: Settings, group: Group | None = None) -> NodeOptions:
    return NodeOptions(
        platform=settings.platform,
        memory_limit_bytes=settings.memory_limit,
        compilation_cache=settings.data_dir / "compiled",
        chip_deadline_seconds=settings.chip_deadline_seconds,
        group=group,
        step_rules={name: optimizer.rule() for name, optimizer in OPTIMIZERS.items()},
    )


def group_options(settings: Settings) -> GroupOptions | None:
    """None for a server of one process."""
    count, coordinator = settings.process_count, settings.coordinator
    if settings.process_id >= count:
        raise StartupError(f"--process-id must be below --process-count, which is {count}.")
    if bool(coordinator) != (count > 1):
        raise StartupError("--coordinator and a --process-count above 1 need each other.")
    if not coordinator:
        return None
    try:
        address = urlsplit(f"//{coordinator}")
        host, port = address.hostname, address.port
        if not host or not port or port == _LAST_PORT or address.netloc != coordinator:
            raise ValueError
        host.encode("idna")
    except ValueError:
        raise StartupError(
            f"--coordinator must be host:port, with a port from 1 to {_LAST_PORT - 1}, "
            f"not {quoted(coordinator)}."
        ) from None
    if settings.process_id == 0 and settings.port in (port, port + 1):
        raise StartupError(f"--coordinator takes ports {port} and {port + 1}. Move it or --port.")
    return GroupOptions(
        host=host,
        port=port,
        process_count=count,
        process_id=settings.process_id,
        silence_seconds=settings.process_timeout_seconds,
    )
