"""Commands that move tables between files and a server."""

import sys
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import click

from app.cli import layouts
from app.cli.arguments import TablePath, engine_or_table_argument, table_argument
from app.cli.client import Client, NotFound, TableImport
from app.cli.client.options import Dtype, ImportTablesOptions, KeyType, Placement
from app.cli.output import Output, printable, progress_bar, size
from app.cli.remote import connected, waited_for

_format_flag = click.option("--format", help="By default, what the file's name says.")


@click.command("import")
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@engine_or_table_argument
@_format_flag
@click.option("--mode", type=click.Choice(["replace", "upsert"]), help="For a table that has rows.")
@click.option("--label", help="Becomes the engine's label.")
@click.option("--if-label", help="Refuse unless the engine has this label, or for '', none yet.")
@click.option("--on-server", is_flag=True, help="FILE is under the server's --import-root.")
@click.option("--expect-rows", type=int, help="Refuse a file with another number of keys.")
@click.option("--dry-run", is_flag=True, help="Check the files, and change nothing.")
@click.option("--key-type", "key", type=click.Choice(get_args(KeyType)), help="For a new table.")
@click.option("--dtype", type=click.Choice(get_args(Dtype)), help="For a new table.")
@click.option("--placement", type=click.Choice(get_args(Placement)), help="For a new table.")
@click.option(
    "--tensor",
    multiple=True,
    help="Which tensor of a safetensors file. For a whole ENGINE it may be repeated, and be "
    "TABLE=TENSOR or a pattern such as '*_emb.weight'.",
)
@click.option("--key-column", help="Which column holds the keys.")
@click.option("--value-column", help="Which column holds the vectors.")
@click.option("--encoding", help="Of a text file.  [default: utf-8]")
@connected
def import_(
    client: Client,
    output: Output,
    file: str,
    path: TablePath,
    on_server: bool,
    tensor: tuple[str, ...],
    label: str | None,
    if_label: str | None,
    **options: Any,
) -> None:
    """Load FILE into a table, or into many, all at once or not at all.

    The engine and tables are created when absent. For ENGINE/TABLE, FILE is a file, a folder of
    parts, or - for standard input. It may be compressed with gzip, as in glove.txt.gz.

    For ENGINE alone, FILE is a checkpoint or a folder. Each embedding matrix of a safetensors
    checkpoint is a table: user_emb.weight is user_emb. In a folder, items.parquet or items/ is the
    table items, and items.deletes.parquet or items.deletes/ holds keys to delete from it first.
    """
    given: Any = {name: value for name, value in options.items() if value is not None}
    dry_run = given.pop("dry_run")
    if path.table:
        tables = {path.table: _one_table(file, tensor, given, on_server=on_server)}
    else:
        tables = _many_tables(file, tensor, given, on_server=on_server)
    for table in tables.values():
        if "file" in table or "source" in table:
            table.update(given)
    if not on_server and "mode" not in given:
        _check_empty(client, path.engine, [name for name in tables if "file" in tables[name]])
    whole: ImportTablesOptions = {"label": label, "dry_run": dry_run}
    if if_label is not None:
        whole["if_label"] = if_label or None
    is_folder = not on_server and file != "-" and Path(file).is_dir()
    if path.table and label is None and if_label is None and not is_folder:
        _import_one(client, output, path, {**tables[path.table], "dry_run": dry_run})
    else:
        _import_many(client, output, path.engine, tables, whole)


def _one_table(
    file: str, tensors: Sequence[str], given: Container[str], *, on_server: bool
) -> TableImport:
    if len(tensors) > 1:
        raise click.UsageError("A table takes one --tensor. For many tables, name ENGINE alone.")
    table: TableImport = {"tensor": tensors[0] if tensors else None}
    if on_server:
        return table | {"source": file}
    if file == "-" and "format" not in given:
        raise click.UsageError("Standard input has no name to tell its format. Give --format.")
    table["file"] = sys.stdin.buffer if file == "-" else file
    return table


def _many_tables(
    file: str, tensors: Sequence[str], given: Container[str], *, on_server: bool
) -> layouts.Tables:
    if on_server:
        if not tensors:
            raise click.UsageError(
                "This command cannot look inside the server's files. Name a checkpoint's tensors "
                "with --tensor, or one table as ENGINE/TABLE."
            )
        return {n: table | {"source": file} for n, table in layouts.named_tensors(tensors).items()}
    if file == "-":
        raise click.UsageError("Standard input holds one table. Name it, as ENGINE/TABLE.")
    if not Path(file).is_dir():
        return layouts.tables_in_checkpoint(Path(file), tensors)
    if tensors:
        raise click.UsageError("--tensor picks from a checkpoint's file, and this is a folder.")
    if not (tables := layouts.tables_in_folder(Path(file), knows_format="format" in given)):
        raise click.ClickException(printable(f"{file} holds no file or folder for any table."))
    return tables


def _import_one(client: Client, output: Output, path: TablePath, table: dict[str, Any]) -> None:
    with progress_bar("Sending") as progress:
        pending = client.start_import(*path, progress=progress, **table)
    done = waited_for(client, pending, "Rows read")
    _warn(done.warnings)
    what = (
        f"{done.rows:,} rows of dim {done.dim} ({done.key} keys, {size(done.bytes)}) "
        f"into {done.engine}/{path.table}"
    )
    output.line(done, _outcome(what, done.version, is_dry=table["dry_run"]))


def _import_many(
    client: Client, output: Output, engine: str, tables: layouts.Tables, whole: ImportTablesOptions
) -> None:
    with progress_bar("Sending") as progress:
        pending = client.start_import_tables(engine, tables, progress=progress, **whole)
    done = waited_for(client, pending, "Rows read")
    _warn(f"{name}: {text}" for name, one in done.tables.items() for text in one.warnings)
    counts = [(name, f"{one.rows:,}", f"{one.deleted:,}") for name, one in done.tables.items()]
    labelled = f" as {printable(label)}" if (label := whole["label"]) else ""
    what = f"{len(counts):,} table{'s' * (len(counts) != 1)} into {done.engine}{labelled}"
    footing = _outcome(what, done.version, is_dry=whole["dry_run"])
    output.table(done, ("TABLE", "ROWS", "DELETED"), counts, footing)


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"Warning: {printable(warning)}", err=True)


def _outcome(what: str, version: int, *, is_dry: bool) -> str:
    return f"Would import {what}." if is_dry else f"Imported {what}, at version {version}."


def _check_empty(client: Client, engine: str, names: Sequence[str]) -> None:
    """The server's refusal would be heard only after every file had been sent."""
    with suppress(NotFound):
        for name, table in client.get_engine(engine).tables.items():
            if name in names and table.rows:
                remedy = "Give --mode replace or --mode upsert."
                raise click.ClickException(f"{engine}/{name} holds {table.rows:,} rows. {remedy}")


@click.command()
@table_argument
@click.argument("file", type=click.Path(dir_okay=False, readable=False))
@_format_flag
@connected
def export(client: Client, output: Output, path: TablePath, file: str, format: str | None) -> None:
    """Save one version of a table as FILE, which appears whole or not at all."""
    if file == "-":
        raise click.UsageError("An export goes to a file, not to standard output.")
    with progress_bar("Receiving") as progress:
        done = client.export_table(*path, file, format=format, progress=progress)
    name = click.format_filename(file)
    output.line(done, f"Exported {path} at version {done.version} to {name} ({size(done.bytes)}).")


COMMANDS = (import_, export)
