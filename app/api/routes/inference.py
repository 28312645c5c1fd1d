"""The Open Inference Protocol (KServe v2) with binary tensors. A model is an engine or an alias."""

from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Request, Response
from fastapi.responses import JSONResponse

from app.api.bodies.inference import JSON_LENGTH_HEADER, Inference, InferRequest
from app.api.call import SENT, OpenCall, ReadCall
from app.api.exchange import SMALL_BODY_BYTES
from app.api.openapi import takes
from app.api.schemas import Described
from tpu.errors import Unavailable

_DATATYPES = {"int64": "INT64", "index": "INT64", "uint64": "UINT64", "string": "BYTES"}

ModelName = Annotated[str, Path(openapi_examples={"recs": {"value": "recs"}})]


class InferError(Described):
    error: str


class ServerHealth(Described):
    live: bool
    ready: bool


class ServerMetadata(Described):
    name: str
    version: str
    extensions: list[str]


class ModelReady(Described):
    name: str
    ready: bool


class TensorMetadata(Described):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(Described):
    name: str
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class OutputTensor(TensorMetadata):
    data: list[float] = []  # noqa: RUF012
    """Flat. Absent when the tensor follows the JSON as bytes."""
    parameters: dict[Literal["binary_data_size"], int] = {}  # noqa: RUF012


class Inferred(Described):
    model_name: str
    id: str
    parameters: dict[Literal["version"], int]
    outputs: list[OutputTensor]


router = APIRouter(
    prefix="/v2",
    tags=["Open Inference Protocol"],
    responses={
        "4XX": {"model": InferError, "description": "Refused."},
        "5XX": {"model": InferError, "description": "Not now."},
    },
)

_UNHEALTHY: dict[int | str, dict[str, Any]] = {503: {"model": ServerHealth}}
_WITH_BYTES: dict[int | str, dict[str, Any]] = {200: {"content": {"application/octet-stream": {}}}}
_EXAMPLE = {"inputs": [{"name": "items", "shape": [2], "datatype": "INT64", "data": [7, 3]}]}
_JSON_LENGTH = {
    "name": "Inference-Header-Content-Length",
    "in": "header",
    "description": "The bytes of JSON in a body that binary tensors follow.",
    "schema": {"type": "integer", "minimum": 0},
}


@router.get("/health/live", response_model=ServerHealth, responses=_UNHEALTHY)
async def server_live(call: OpenCall) -> Response:
    """As `/livez`."""
    return _health(call, "live")


@router.get("/health/ready", response_model=ServerHealth, responses=_UNHEALTHY)
async def server_ready(call: OpenCall) -> Response:
    """As `/readyz`."""
    return _health(call, "ready")


def _health(call: OpenCall, asked: str) -> Response:
    service = call.context.service
    body = {"live": service.fault() is None, "ready": service.health().state == "ready"}
    return JSONResponse(body) if body[asked] else JSONResponse(body, 503, {"retry-after": "1"})


@router.get("")
async def server_metadata(_call: ReadCall, request: Request) -> ServerMetadata:
    name, version = request.app.title, request.app.version
    return ServerMetadata(name=name, version=version, extensions=["binary_tensor_data"])


@router.get("/models/{model}")
async def model_metadata(call: ReadCall, model: ModelName) -> ModelMetadata:
    """An input and an output for each table. A request may name any of them, in any shape."""
    engine = await call.read(lambda: call.context.catalog.resolve(model))
    specs = {name: table.spec for name, table in engine.tables.items()}
    return ModelMetadata(
        name=engine.name,
        platform="embedding_tables",
        inputs=[
            TensorMetadata(name=name, datatype=_DATATYPES[spec.key], shape=[-1])
            for name, spec in specs.items()
        ],
        outputs=[
            TensorMetadata(name=name, datatype="FP32", shape=[-1, spec.dim])
            for name, spec in specs.items()
        ],
    )


@router.get("/models/{model}/ready")
async def model_ready(call: ReadCall, model: ModelName) -> ModelReady:
    engine = await call.read(lambda: call.context.catalog.resolve(model))
    if (state := call.context.service.health().state) != "ready":
        raise Unavailable("not_ready", f"The server's state is {state}. Retry on another.")
    return ModelReady(name=engine.name, ready=True)


@router.post(
    "/models/{model}/infer",
    response_model=Inferred,
    responses=_WITH_BYTES,
    openapi_extra=takes(InferRequest, _EXAMPLE, _JSON_LENGTH, messagepack=False),
)
async def infer(call: ReadCall, model: ModelName) -> Response:
    """A lookup: each input of keys gives the output of the same name."""
    context, exchange = call
    body = await exchange.body()
    small = len(body) <= SMALL_BODY_BYTES
    decode = partial(Inference, body, exchange.headers.get(JSON_LENGTH_HEADER), context.settings)
    inference = decode() if small else await context.reads.run(decode)
    timeout = inference.timeout_seconds
    deadline = None if timeout is None else exchange.began + timeout
    if inference.parameters.min_version:
        await context.reads.reach(inference.parameters.min_version, exchange, deadline)
    reply, json_length = await context.reads.look_up(
        exchange,
        model,
        inference.bind,
        inference.encode,
        small_body=small,
        as_text=inference.as_text,
        deadline=deadline,
    )
    headers = [(b"content-type", b"application/json")]
    if json_length is not None:
        headers = [
            (b"content-type", b"application/octet-stream"),
            (JSON_LENGTH_HEADER, b"%d" % json_length),
        ]
    await exchange.reply(200, headers, reply)
    return SENT


DIRECT = (infer,)
"""The gateway calls this itself."""
