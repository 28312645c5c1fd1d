"""A running server's parts, started and stopped in order, and its health."""

import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from app import locations
from app.hardware import node_options
from app.settings import Settings
from app.store.errors import shutting_down
from app.store.store import Store
from app.transfer.sources import ImportRoot
from tpu.engine.catalog import Catalog
from tpu.engine.optimizers import usual_programs
from tpu.node import Node, compile_host_steps
from tpu.runtime.group import Group

log = logging.getLogger(__name__)

# At import, so that no write waits for one and an image holds them all.
compile_host_steps(usual_programs())


class Health(NamedTuple):
    state: Literal["starting", "ready", "draining", "failed"]
    reason: str | None = None


@dataclass
class Service:
    settings: Settings
    node: Node
    catalog: Catalog
    store: Store
    scratch: Path
    import_root: ImportRoot | None
    draining: bool = False
    watched: list[Callable[[], str | None]] = field(default_factory=list)
    """Further threads: each tells why it died, if it has."""

    @property
    def node_id(self) -> str:
        return f"{socket.gethostname()}:{self.settings.port}"

    def fault(self) -> str | None:
        """Why a restart would help."""
        checks = self.node.fault, self.store.fault, *self.watched
        return next(filter(None, (check() for check in checks)), None)

    def health(self) -> Health:
        if fault := self.fault():
            return Health("failed", fault)
        if self.draining:
            return Health("draining")
        if reason := self.catalog.disowned:
            return Health("failed", reason)
        if closed := self.catalog.closed:
            code, message = closed
            if code == "starting":
                return Health("starting", self.store.writer.complaint)
            return Health("failed", message)
        lag, most = self.store.follower.lag_seconds, self.settings.max_lag_seconds
        if most is not None and lag > most:
            return Health("starting", f"This replica may be {lag:.1f} s behind the journal.")
        return Health("ready")


@contextmanager
def running_service(settings: Settings, group: Group | None = None) -> Iterator[Service]:
    """Proves the chips and opens the journal. The caller starts recovery with `store.start`.

    On the way out, after a start that failed half way too: the store stops, the engines are
    released, the heartbeats stop and the host closes.
    """
    with ExitStack() as started:
        import_root = locations.open_import_root(settings)
        started.enter_context(locations.claimed_data_dir(settings.data_dir))
        node = Node(node_options(settings, group))
        started.callback(node.close_host)
        started.callback(node.stop_chip_heartbeats)
        node.initialize()
        catalog = Catalog(node)
        started.callback(_release_engines, catalog)
        database = started.enter_context(locations.open_database(settings))
        database.is_healthy = lambda: node.fault() is None
        files = locations.open_files(settings)
        store = Store(catalog, database, files, settings.data_dir, settings.snapshot_interval)
        started.callback(store.stop)
        scratch = locations.empty_scratch_folder(settings.data_dir)
        yield Service(settings, node, catalog, store, scratch, import_root)


def _release_engines(catalog: Catalog) -> None:
    log.info("release_engines: %s", catalog.engines.debug_string())
    refusal = shutting_down()
    catalog.close(refusal.code, refusal.message)
    catalog.clear()
