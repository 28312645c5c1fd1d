"""Commands that move a table between a file and a server."""

import sys
from contextlib import suppress
from typing import Any, get_args

import click

from app.cli.client import Client, NotFound
from app.cli.client.options import Dtype, KeyType, Placement
from app.cli.output import Output, printable, progress_bar, size
from app.cli.remote import TablePath, connected, table_argument

_format_flag = click.option("--format", help="By default, what the file's name says.")


@click.command("import")
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@table_argument
@_format_flag
@click.option("--mode", type=click.Choice(["replace", "upsert"]), help="For a table that has rows.")
@click.option("--on-server", is_flag=True, help="FILE is under the server's --import-root.")
@click.option("--expect-rows", type=int, help="Refuse a file with another number of keys.")
@click.option("--dry-run", is_flag=True, help="Check the file, and change nothing.")
@click.option("--key-type", "key", type=click.Choice(get_args(KeyType)), help="For a new table.")
@click.option("--dtype", type=click.Choice(get_args(Dtype)), help="For a new table.")
@click.option("--placement", type=click.Choice(get_args(Placement)), help="For a new table.")
@click.option("--tensor", help="Which tensor, where a safetensors file has several.")
@click.option("--key-column", help="Which column holds the keys.")
@click.option("--value-column", help="Which column holds the vectors.")
@click.option("--encoding", help="Of a text file.  [default: utf-8]")
@connected
def import_(
    client: Client, output: Output, file: str, path: TablePath, on_server: bool, **options: Any
) -> None:
    """Load FILE into a table, all at once or not at all.

    The engine and table are created when absent. A FILE of - is standard input. It may be
    compressed with gzip, as in glove.txt.gz.
    """
    if on_server:
        pending = client.start_import(*path, source=file, **options)
    else:
        if file == "-" and not options["format"]:
            raise click.UsageError("Standard input has no name to tell its format. Give --format.")
        if options["mode"] is None:
            _check_empty(client, path)
        with progress_bar("Sending") as progress:
            sent = sys.stdin.buffer if file == "-" else file
            pending = client.start_import(*path, sent, progress=progress, **options)
    with progress_bar("Rows read") as progress:
        done = client.wait(pending, progress=progress)
    for warning in done.warnings:
        click.echo(f"Warning: {printable(warning)}", err=True)
    what = (
        f"{done.rows:,} rows of dim {done.dim} ({done.key} keys, {size(done.bytes)}) "
        f"into {done.engine}/{path.table}"
    )
    if options["dry_run"]:
        output.line(done, f"Would import {what}.")
    else:
        output.line(done, f"Imported {what}, at version {done.version}.")


def _check_empty(client: Client, path: TablePath) -> None:
    """The server would refuse too, but only after the whole file had been sent."""
    with suppress(NotFound):
        table = client.get_engine(path.engine).tables.get(path.table)
        if table and table.rows:
            raise click.ClickException(
                f"{path} holds {table.rows:,} rows. Give --mode replace or --mode upsert."
            )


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
