"""Commands for engines, tables and aliases."""

from typing import Any

import click
import msgspec

from app.cli.arguments import TablePath, table_argument
from app.cli.client import Client, TablePatch
from app.cli.output import Output, size
from app.cli.remote import connected

_TABLE_HEADINGS = (
    "TABLE",
    "ROWS",
    "DIM",
    "KEY",
    "DTYPE",
    "SIZE",
    "PLACEMENT",
    "VERSION",
    "LABEL",
    "ALIASES",
)


@click.command()
@click.argument("engine", required=False)
@connected
def ls(client: Client, output: Output, engine: str | None) -> None:
    """List every table, or those of one ENGINE."""
    listed = client.list_engines()
    one = None if engine is None else client.get_engine(engine)
    rows: list[tuple[object, ...]] = []
    for found in [one] if one else listed.engines:
        aliases = ",".join(name for name, to in sorted(listed.aliases.items()) if to == found.name)
        of_engine = found.version, found.label or "-", aliases
        for name, table in found.tables.items():
            spec = (table.spec[field] for field in ("dim", "key", "dtype"))
            about = f"{table.rows:,}", *spec, size(table.bytes), table.placement
            rows.append((f"{found.name}/{name}", *about, *of_engine))
        if not found.tables:
            rows.append((f"{found.name}/", *"------", *of_engine))
    output.table(one or listed, _TABLE_HEADINGS, rows)


def _changes(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    changes = {}
    for name, _equals, value in (text.partition("=") for text in texts):
        if name not in TablePatch.__annotations__:
            raise click.BadParameter(
                f"{name!r} is not one of {', '.join(TablePatch.__annotations__)}."
            )
        try:
            changes[name] = value if value in ("error", "evict") else msgspec.json.decode(value)
        except msgspec.DecodeError as error:
            raise click.BadParameter(f"The value of {name} is not JSON: {error}.") from error
    return changes


@click.command()
@table_argument
@click.argument("changes", nargs=-1, required=True, metavar="FIELD=JSON...", callback=_changes)
@connected
def patch(client: Client, output: Output, path: TablePath, changes: dict[str, Any]) -> None:
    """Change how a table trains or is bounded, as in admit_probability=0.1 ttl_seconds=null."""
    engine = client.patch_table(*path, **changes)
    spec = engine.tables[path.table].spec
    rows = ((name, msgspec.json.encode(value).decode()) for name, value in spec.items())
    output.table(engine, ("FIELD", "VALUE"), rows)


@click.command()
@click.argument("name", required=False)
@click.argument("engine", required=False)
@click.option("--if-engine", help="Refuse the change unless the alias now names this engine.")
@click.option("--delete", is_flag=True, help="Delete the alias. Its engine stays.")
@connected
def alias(
    client: Client,
    output: Output,
    name: str | None,
    engine: str | None,
    if_engine: str | None,
    delete: bool,
) -> None:
    """Point the alias NAME at ENGINE, in one step. Without ENGINE, show aliases."""
    if delete:
        if name is None or engine is not None:
            raise click.UsageError("--delete takes the alias's name alone.")
        moved = client.delete_alias(name, if_engine=if_engine)
        output.line(moved, f"Deleted {name}, which named {moved.previous}.")
    elif name is not None and engine is not None:
        moved = client.set_alias(name, engine, if_engine=if_engine)
        before = f" It named {moved.previous} before." if moved.previous else ""
        output.line(moved, f"{name} names {engine}, at version {moved.version}.{before}")
    elif if_engine is not None:
        raise click.UsageError("--if-engine needs an ENGINE to move to, or --delete.")
    else:
        aliases = client.list_engines().aliases
        if name is not None and name not in aliases:
            raise click.ClickException(f"There is no alias {name!r}.")
        shown = aliases if name is None else {name: aliases[name]}
        output.table(shown, ("ALIAS", "ENGINE"), sorted(shown.items()))


COMMANDS = (ls, patch, alias)
