"""Commands for snapshots."""

import click

from app.cli.client import Client
from app.cli.output import Output, size
from app.cli.remote import connected, waited_for


@click.command()
@click.option("--list", "listing", is_flag=True, help="List the snapshots instead.")
@click.option("--delete", type=click.IntRange(0), metavar="VERSION", help="Delete one instead.")
@connected
def snapshot(client: Client, output: Output, listing: bool, delete: int | None) -> None:
    """Take a snapshot, which is kept until it is deleted."""
    if listing and delete is not None:
        raise click.UsageError("Give --list or --delete, and not both.")
    if listing:
        found = client.list_snapshots()
        rows = (
            (one.version, one.created_at, size(one.bytes), "yes" if one.pinned else "no")
            for one in found
        )
        output.table({"snapshots": found}, ("VERSION", "CREATED", "SIZE", "PINNED"), rows)
    elif delete is not None:
        output.line(client.delete_snapshot(delete), f"Deleted the snapshot of version {delete}.")
    else:
        taken = waited_for(client, client.start_snapshot(), "Rows saved")
        output.line(taken, f"Took a snapshot of version {taken.version}.")


@click.command()
@click.argument("engine")
@click.argument("version", type=click.IntRange(0))
@click.argument("new")
@connected
def restore(client: Client, output: Output, engine: str, version: int, new: str) -> None:
    """Make the engine NEW from what ENGINE was at VERSION. An alias means its engine now."""
    pending = client.start_restore(new, engine=engine, version=version)
    made = waited_for(client, pending, "Rows restored")
    rows = sum(table.rows for table in made.tables.values())
    output.line(made, f"Restored {engine} at version {version} as {new}, with {rows:,} rows.")


COMMANDS = (snapshot, restore)
