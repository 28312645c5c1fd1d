"""Runs the service under uvicorn until a signal ends it."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from contextlib import closing, nullcontext
from functools import partial
from types import FrameType
from typing import cast

import uvicorn
from starlette.types import ASGIApp

from app.api.application import build_application
from app.api.auth import Guard
from app.api.connections.connection import Connection
from app.api.connections.listener import Listener
from app.api.connections.shortcut import Shortcut
from app.api.context import Context
from app.api.flow.admission import Admission
from app.api.flow.crowd import Crowd, connections_that_fit, raise_file_limit
from app.api.flow.held_replies import HeldReplies
from app.hardware import group_options
from app.service import running_service
from app.settings import Settings
from app.store.background import bound_free_memory
from app.worker import Probes, work
from tpu.errors import StartupError
from tpu.runtime.group import Group, joined

# It must outlast a load balancer's idle time, which is 600 s on Google's.
_KEEP_ALIVE_SECONDS = 620
_IN_FLIGHT_SECONDS = 20
# For requests to notice that their connections were dropped, before uvicorn cancels them.
_UNWIND_SECONDS = 2
# How long the event loop may have to wait for the GIL behind a busy thread.
_SWITCH_SECONDS = 0.001
# About what a full queue of requests holds. At Python's 700, collections that free nothing take a
# tenth of an overloaded core.
_OBJECTS_PER_COLLECTION = 20_000

log = logging.getLogger(__name__)


class _HttpServer(uvicorn.Server):
    def __init__(
        self, application: ASGIApp, settings: Settings, crowd: Crowd, shortcut: Shortcut | None
    ) -> None:
        super().__init__(_configuration(application, settings))
        self._seconds, self._crowd, self._shortcut = settings.body_timeout_seconds, crowd, shortcut

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn binds the port, and a `Listener` takes its sockets before it accepts any."""
        config = self.config
        try:
            await super().startup(sockets)
        except SystemExit as exiting:
            # uvicorn exits while it handles the error from binding.
            raise StartupError(
                f"The server cannot listen at {config.host} on port {config.port}: "
                f"{exiting.__context__}. Check --host and --port."
            ) from None
        bound = self.servers.pop()
        listening = [one.dup() for one in bound.sockets]
        bound.close()
        own = self._seconds, self._crowd, self._shortcut, HeldReplies()
        listener = Listener(
            listening,
            self._crowd,
            partial(Connection, *own, config=config, server_state=self.server_state, app_state={}),
            config.ssl,
            stall_seconds=self._seconds,
            closing_seconds=_IN_FLIGHT_SECONDS,
        )
        self.servers.append(cast(asyncio.Server, listener))


class _Server(_HttpServer):
    def __init__(self, context: Context) -> None:
        application = build_application(context)
        super().__init__(application, context.settings, context.crowd, Shortcut(context))
        self._service = context.service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._service.draining = True
        super().handle_exit(sig, frame)


def serve(settings: Settings) -> None:
    """Returns after a clean stop, and raises `StartupError` for what an operator must fix."""
    raise_file_limit()
    options = group_options(settings)
    if options and options.process_id:
        probes = Probes()
        admission = Admission(settings.max_queued_requests, settings.max_queued_bytes)
        crowd = Crowd(connections_that_fit(settings.max_connections), admission)
        server = _HttpServer(probes, settings, crowd, None)
        with joined(options) as group:
            work(settings, group, probes, server)
        return
    guard = Guard.from_environment(os.environ, settings)
    with joined(options) if options else nullcontext() as leader:
        _take_traffic(settings, guard, leader)


def _take_traffic(settings: Settings, guard: Guard, group: Group | None) -> None:
    signalled: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        # Notes a signal during start-up, and absorbs the one that uvicorn raises again at its end.
        signal.signal(number, lambda number, _: signalled.append(number))
    unrecoverable: list[str] = []

    with running_service(settings, group) as service, closing(Context(service, guard)) as context:
        server = _Server(context)
        if group:
            group.on_stop_wanted = partial(server.handle_exit, signal.SIGTERM, None)

        def give_up(message: str) -> None:
            log.error("%s", message)
            # A replica stays up, unready: the shared data may shrink or be repaired.
            if not service.store.database.shared:
                unrecoverable.append(message)
                server.should_exit = True

        service.store.writer.on_unrecoverable = give_up
        bound_free_memory()
        sys.setswitchinterval(_SWITCH_SECONDS)
        # A full collection over JAX's and Numba's objects would stall lookups for 100 ms.
        gc.freeze()
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        service.store.start()
        if not signalled:
            server.run()
        log.info("end_requests: none is in flight")
    if unrecoverable:
        raise StartupError(unrecoverable[0])


def _configuration(application: ASGIApp, settings: Settings) -> uvicorn.Config:
    config = uvicorn.Config(
        application,
        host=settings.host,
        port=settings.port,
        loop="uvloop",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_lame_duck=settings.drain_seconds,  # type: ignore[arg-type]
        timeout_graceful_shutdown=_IN_FLIGHT_SECONDS + _UNWIND_SECONDS,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    if settings.tls_key and not settings.tls_cert:
        raise StartupError("--tls-key needs --tls-cert.")
    try:
        config.load()
    except OSError as error:
        raise StartupError(f"The TLS certificate and key cannot be loaded: {error}.") from error
    return config
