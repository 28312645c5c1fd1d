"""Puts the routes together."""

import json
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.routing import Match

from app.api.context import Context
from app.api.errors import WrongMethod
from app.api.gateway import Gateway
from app.api.openapi import add_body_schemas
from app.api.routes import ROUTERS
from app.validation import explained
from tpu.errors import NotFound, quoted

_DESCRIPTION = """Embedding tables on TPU, GPU or CPU, with lookups and sparse updates.

The examples work in the order shown: create the engine `recs`, update it, then look up and search.
A body is JSON unless its `Content-Type` is `application/msgpack`."""


def build_application(context: Context) -> Gateway:
    return Gateway(context, build_routes())


def build_routes() -> FastAPI:
    application = FastAPI(
        title="tpu-embedding-server",
        version=version("tpu-embedding-server"),
        description=_DESCRIPTION,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
    )
    for router in ROUTERS:
        application.include_router(router)
    add_body_schemas(application)
    application.add_exception_handler(HTTPException, _refuse)
    application.add_exception_handler(RequestValidationError, _refuse)
    application.add_exception_handler(Exception, _pass_on)
    # FastAPI would finish its routes in the first request. It edits the process's warning filters
    # to do so, and so does Numba, which by then may be compiling for recovery in another thread.
    list(iter_route_contexts(application.routes))
    return application


async def _pass_on(_request: Request, error: Exception) -> Response:
    """To the gateway, which words every error. Starlette would answer a bare 500 first."""
    raise error


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        raise explained({**fault, "loc": fault["loc"][1:]})
    assert isinstance(error, HTTPException)
    path = quoted(request.scope["path"])
    if error.status_code != 405:
        message = f"There is no route {path}. /docs lists them, and /console shows the tables."
        raise NotFound("route_not_found", message)
    allowed = sorted(
        method
        for method in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
        for probe in [{**request.scope, "method": method}]
        if any(route.matches(probe)[0] is Match.FULL for route in request.app.routes)
    )
    raise WrongMethod(allowed, f"{path} takes {', '.join(allowed)}, not {request.method}.")


if __name__ == "__main__":
    print(json.dumps(build_routes().openapi(), indent=1, ensure_ascii=False))
