"""One module for each group of routes, in the order of the OpenAPI page."""

from app.api.routes import (
    aliases,
    console,
    engines,
    exports,
    imports,
    inference,
    inside,
    node,
    rows,
    snapshots,
)

_API = engines, rows, inside, aliases, imports, exports, snapshots, inference, node
ROUTERS = tuple(module.router for module in (*_API, console))
