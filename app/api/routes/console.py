"""The console's own files. They hold no data, so they need no key and no loaded tables."""

from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response

_MEDIA_TYPES = {
    "css": "text/css",
    "html": "text/html",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    # Under no-referrer a browser may send `Origin: null`, which a server without keys refuses.
    "referrer-policy": "same-origin",
    # They are small, and a browser must not mix two releases' modules.
    "cache-control": "no-store",
}
# Read once, so that an upgrade on disk does not put a new page before a server that still runs.
_FILES = {
    file.name: (file.read_bytes(), media_type)
    for file in (files("app") / "console").iterdir()
    if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
}
_PAGE, _HTML = _FILES.pop("index.html")
# Links are relative, for a proxy's path prefix, so the page has other ones under /console/.
_FILES[""] = _PAGE.replace(b'="console/', b'="'), _HTML

router = APIRouter(include_in_schema=False)


@router.api_route("/console", methods=["GET", "HEAD"])
async def console() -> Response:
    return Response(_PAGE, 200, _HEADERS, _HTML)


@router.api_route("/console/{name:path}", methods=["GET", "HEAD"])
async def console_file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    content, media_type = _FILES[name]
    return Response(content, 200, _HEADERS, media_type)
