"""One module for each group of routes, in the order of the OpenAPI page."""

from app.api.routes import (
    aliases,
    engines,
    exports,
    imports,
    inference,
    inside,
    node,
    rows,
    snapshots,
)

ROUTERS = tuple(
    module.router
    for module in (engines, rows, inside, aliases, imports, exports, snapshots, inference, node)
)
