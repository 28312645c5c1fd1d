"""Describes bodies to FastAPI, which reads none itself: it knows only JSON, and no limits."""

from typing import Any

import msgspec
from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from app.api import schemas
from app.api.bodies.encodings import JSON, MESSAGEPACK

_REFERENCE = "#/components/schemas/{name}"
_bodies: list[type] = []

IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeat within an hour returns the first reply and changes nothing.",
    "schema": {"type": "string", "minLength": 1, "maxLength": 1024},
}
PREFER = {
    "name": "Prefer",
    "in": "header",
    "description": "`respond-async` answers 202 at once, with an id for /v1/operations.",
    "schema": {"type": "string"},
}
ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": schemas.Error, "description": "Refused. Nothing has changed."},
    "5XX": {"model": schemas.Error, "description": "Not now (503), or no room (507)."},
}
BINARY = {"type": "string", "format": "binary"}
FILE = {"application/octet-stream": {"schema": BINARY}}
ASYNCHRONOUS: dict[int | str, dict[str, Any]] = {202: {"model": schemas.Accepted}}


def takes(
    body: type | None = None,
    example: object = None,
    *headers: dict[str, Any],
    required: bool = True,
    messagepack: bool = True,
) -> dict[str, Any]:
    """A route's `openapi_extra`."""
    extra: dict[str, Any] = {"parameters": list(headers)} if headers else {}
    if body:
        _bodies.append(body)
        schema = {"$ref": _REFERENCE.format(name=body.__name__)}
        content = {JSON.media_type.decode(): {"schema": schema, "example": example}}
        if messagepack:
            content[MESSAGEPACK.media_type.decode()] = {"schema": schema}
        extra["requestBody"] = {"required": required, "content": content}
    return extra


def add_body_schemas(application: FastAPI) -> None:
    generate = application.openapi

    def openapi() -> dict[str, Any]:
        if application.openapi_schema is None:
            document = generate()
            known = document["components"]["schemas"]
            document["components"]["schemas"] = dict(sorted((known | _body_schemas()).items()))
        assert application.openapi_schema
        return application.openapi_schema

    application.openapi = openapi  # type: ignore[method-assign]


def _body_schemas() -> dict[str, Any]:
    models = [(body, "validation") for body in _bodies if issubclass(body, BaseModel)]
    template = _REFERENCE.format(name="{model}")
    _, of_models = models_json_schema(models, ref_template=template)  # type: ignore[arg-type]
    structs = [body for body in _bodies if issubclass(body, msgspec.Struct)]
    _, of_structs = msgspec.json.schema_components(structs, ref_template=_REFERENCE)
    return dict(of_models["$defs"]) | of_structs
