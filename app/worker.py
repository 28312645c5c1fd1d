"""In a server across several hosts, the life of every process but the first."""

import gc
import logging
import signal
from collections.abc import Iterator

import uvicorn
from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.registry import Collector
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from app.api.errors import refusal
from app.api.routes.node import probe_reply
from app.hardware import node_options
from app.metrics import CHIP_HEALTH, chip_metrics
from app.service import Health
from app.settings import Settings
from tpu.errors import Unavailable
from tpu.node import Node
from tpu.runtime.group import Group

log = logging.getLogger(__name__)


class Probes(Collector):
    """All that a worker answers over HTTP. None of it needs a key."""

    node: Node
    group: Group

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._reply(scope["method"], scope["path"])(scope, receive, send)

    def collect(self) -> Iterator[Metric]:
        # Not `embed_ready`, which counts the servers that take traffic.
        return chip_metrics(self.node, CHIP_HEALTH)

    def _health(self) -> Health:
        if fault := self.node.fault():
            return Health("failed", fault)
        return Health("draining" if self.group.stop_wanted else "ready")

    def _reply(self, method: str, path: str) -> Response:
        health = self._health()
        match method, path:
            case "GET" | "HEAD", "/livez":
                return probe_reply(health, passes=health.state != "failed")
            case "GET" | "HEAD", "/readyz":
                return probe_reply(health, passes=health.state == "ready")
            case "GET" | "HEAD", "/metrics":
                text = generate_latest(self._registry)
                return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
        message = (
            f"This is process {self.node.process_id} of {self.node.process_count}, which answers "
            "only /livez, /readyz and /metrics. Send requests to process 0."
        )
        status, headers, body = refusal(Unavailable("not_process_0", message), path)
        return Response(body, status, {name.decode(): value.decode() for name, value in headers})


def work(settings: Settings, group: Group, probes: Probes, server: uvicorn.Server) -> None:
    """Lends this host's chips to process 0, and returns when that has stopped cleanly."""

    def want_stop(*_: object) -> None:
        # Process 0 needs these chips until it has drained.
        group.stop_wanted = True

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, want_stop)
    node = Node(node_options(settings, group))
    node.initialize()
    probes.node, probes.group = node, group
    # A full collection would stall every lookup, as on process 0.
    gc.freeze()
    # Off the main thread, uvicorn leaves the signals alone.
    answering = group.spawn("probes", server.run)
    node.follow()
    log.info("process 0 has stopped")
    server.config.timeout_lame_duck = 0
    server.should_exit = server.force_exit = True
    node.close_host()
    answering.join()
