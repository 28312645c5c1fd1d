"""The ASGI application in front of FastAPI: request ids, errors, metrics, and logs.

FastAPI's own machinery costs more than a whole small lookup, so the routes for rows skip it.
"""

import logging
import re
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from fastapi import FastAPI
from fastapi.routing import APIRoute
from starlette.types import Message, Receive, Scope, Send

from app.api.auth import Scope as KeyScope
from app.api.call import Call, scope_of
from app.api.context import Context
from app.api.errors import refusal
from app.api.exchange import Disconnected, Exchange
from app.api.routes import inference, rows
from tpu.errors import EmbeddingError, NoRoom, Unavailable, forget_frames

_DIRECT_PATH = re.compile(r"(/v1/engines|/v2/models)/([^/]+)/([a-z]+)")
_CALLER_LEFT = 499
# Too frequent to log one by one. The metrics count them.
_ROUTINE = ("/lookup", "/update", "/search", "/score", "/infer")

log = logging.getLogger(__name__)


class _Direct(NamedTuple):
    path: str
    needed: KeyScope
    serve: Callable[[Call, str], Awaitable[object]]


# By what comes before and after the name in their paths.
_DIRECT = {
    (parts[1], parts[3]): _Direct(route.path, scope_of(route.endpoint), route.endpoint)
    for module in (rows, inference)
    for route in module.router.routes
    if isinstance(route, APIRoute) and route.endpoint in module.DIRECT
    if (parts := _DIRECT_PATH.fullmatch(route.path))
}


class Gateway:
    def __init__(self, context: Context, routes: FastAPI) -> None:
        self._context, self._routes = context, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = self._context
        exchange = Exchange(
            scope, receive, send, context.settings, context.admission, context.slow_bodies
        )
        exchange.request_id = context.request_id(exchange.headers)
        path = _DIRECT_PATH.fullmatch(scope["path"]) if scope["method"] == "POST" else None
        direct = _DIRECT.get((path[1], path[3])) if path else None
        code = None
        try:
            if path and direct:
                context.guard.check(direct.needed, exchange.headers)
                await direct.serve(Call(context, exchange), path[2])
            else:
                await self._route(exchange, receive, send)
        except Disconnected as error:
            forget_frames(error)
            exchange.status = exchange.status or _CALLER_LEFT
        except Exception as error:
            known = (
                error if isinstance(error, EmbeddingError) else self._unexpected(error, exchange)
            )
            code = known.code
            forget_frames(error)
            if not exchange.status:
                await exchange.reply(*refusal(known, scope["path"]))
        finally:
            exchange.leave()
        route = direct.path if direct else getattr(scope.get("route"), "path", "other")
        seconds = time.perf_counter() - exchange.began
        context.metrics.count_request(route, exchange.status, seconds)
        if not direct or code or context.settings.access_log:
            self._log(exchange, route, code, seconds)

    async def _route(self, exchange: Exchange, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = exchange.start_message(message["status"], list(message["headers"]))
            await send(message)

        exchange.scope["embed"] = self._context, exchange
        try:
            await self._routes(exchange.scope, receive, send_with_headers)
        finally:
            del exchange.scope["embed"]

    def _unexpected(self, error: Exception, exchange: Exchange) -> EmbeddingError:
        fields = {"request_id": exchange.request_id.decode()}
        log.error(
            "Request %s failed.", fields["request_id"], exc_info=error, extra={"fields": fields}
        )
        if fault := self._context.service.fault():
            return Unavailable("failed", fault)
        if isinstance(error, MemoryError):
            return NoRoom("memory_limit", "The system is out of memory. Send a smaller request.")
        return EmbeddingError("internal", "The server failed. Its log has this X-Request-Id.")

    def _log(self, exchange: Exchange, route: str, code: str | None, seconds: float) -> None:
        method, status = exchange.scope["method"], exchange.status
        routine = (
            (method in ("GET", "HEAD") or route.endswith(_ROUTINE)) if not code else status == 429
        )
        if routine and not self._context.settings.access_log:
            return
        # Still percent-encoded, so it cannot break a line.
        path = exchange.scope["raw_path"][:500].decode("ascii", "backslashreplace")
        fields = {
            "request_id": exchange.request_id.decode(),
            "method": method,
            "path": path,
            "status": status,
            "code": code,
            "duration_ms": round(1000 * seconds, 3),
        }
        log.info("%s %s %d %s", method, path, status, code or "", extra={"fields": fields})
