"""Probes, metrics, and this server's own description. None waits for a lock or a thread."""

from dataclasses import asdict

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from app.api import schemas
from app.api.call import OpenCall, ReadCall
from app.api.openapi import ERRORS
from app.service import Health
from app.store.journal.replies import Reply

router = APIRouter(tags=["node"])


@router.head("/livez", name="livez_head", response_class=Response, responses={503: {}})
@router.get("/livez", response_model=schemas.Probe, responses={503: {"model": schemas.Probe}})
async def livez(call: OpenCall) -> Response:
    """503 only when a restart would help: a chip's heartbeat is lost, or a thread has died."""
    service = call.context.service
    return probe_reply(service.health(), passes=service.fault() is None)


@router.head("/readyz", name="readyz_head", response_class=Response, responses={503: {}})
@router.get("/readyz", response_model=schemas.Probe, responses={503: {"model": schemas.Probe}})
async def readyz(call: OpenCall) -> Response:
    """200 only in the state `ready`."""
    health = call.context.service.health()
    return probe_reply(health, passes=health.state == "ready")


def probe_reply(health: Health, *, passes: bool) -> Response:
    body = {"state": health.state} | ({"reason": health.reason} if health.reason else {})
    return JSONResponse(body) if passes else JSONResponse(body, 503, {"retry-after": "1"})


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(call: OpenCall) -> Response:
    """Prometheus text."""
    return Response(call.context.metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/v1/node", response_model=schemas.Node, responses=ERRORS)
async def get_node(call: ReadCall) -> Response:
    service = call.context.service
    node, follower = service.node, service.store.follower
    body = {
        "node_id": service.node_id,
        "state": service.health().state,
        "version": service.catalog.version,
        "journal_version": max(follower.journal_version, service.catalog.version),
        "lag_seconds": follower.lag_seconds,
        "platform": node.platform,
        "process_id": node.process_id,
        "process_count": node.process_count,
        "compilations": node.compilations,
        "host_memory_used_bytes": node.host.memory.used_bytes,
        "host_memory_limit_bytes": node.host.memory.limit_bytes,
        "devices": [asdict(chip) for chip in node.chips()],
        "resources": [status._asdict() for status in service.catalog.engines.statuses()],
    }
    return call.respond(Reply(200, body))
