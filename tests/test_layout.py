"""The direction of imports."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SERVICE_ONLY = ("fastapi", "starlette", "uvicorn", "sqlite3", "psycopg", "click")
MAY_NOT_IMPORT = {
    "tpu": ("app", *SERVICE_ONLY),
    "tpu/executors": ("tpu.engine", "tpu.node"),
    "tpu/runtime": ("tpu.engine", "tpu.node", "tpu.executors"),
    "tpu/engine": ("jax", "tpu.executors.xla", "tpu.executors.host"),
    "app": ("jax", "tpu.executors.xla", "tpu.executors.host"),
    "app/store": ("app.api", "app.transfer", "app.formats", "fastapi", "starlette"),
    "app/formats": ("app.api", "app.transfer", "app.store"),
    "app/transfer": ("app.api", "fastapi", "starlette"),
    "client": ("app", "tpu", "jax", "numba"),
}
# Each may import only those before it.
STORE_LAYERS = (
    *("errors", "background", "files", "database", "journal", "encoding", "room", "recovery"),
    *("writing", "operations", "attempts", "snapshots", "store", "pins", "restore", "tools"),
)


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", MAY_NOT_IMPORT)
def test_imports_run_one_way(folder):
    files = list((ROOT / folder).rglob("*.py"))
    banned = tuple(f"{name}." for name in (*MAY_NOT_IMPORT[folder], "jax._src"))
    assert files
    assert not [
        (file, name) for file in files for name in imports_of(file) if f"{name}.".startswith(banned)
    ]


def test_the_store_is_in_layers():
    store = ROOT / "app/store"
    for file in set(store.rglob("*.py")) - {store / "__init__.py"}:
        layer = file.relative_to(store).parts[0].removesuffix(".py")
        used = {name.split(".")[2] for name in imports_of(file) if name.startswith("app.store.")}
        assert used <= set(STORE_LAYERS[: STORE_LAYERS.index(layer) + 1]), file
