"""Commands that look inside a table."""

import click
from msgspec.structs import astuple

from app.cli.arguments import TablePath, engine_or_table_argument, table_argument
from app.cli.client import Client, Statistics, TableKeys
from app.cli.output import Output, json_of, printable
from app.cli.remote import connected

_STATS_HEADINGS = (
    *("TABLE", "VERSION", "ROWS", "SAMPLED", "ZERO"),
    *("NORM-MIN", "P01", "P50", "P99", "MAX"),
    *("AGE-MIN", "P50", "MAX"),
)
_UNITS = ((86400, "d"), (3600, "h"), (60, "m"))


@click.command()
@table_argument
@click.option("--sample", type=click.IntRange(1), metavar="N", help="Only so many, at random.")
@connected
def keys(client: Client, output: Output, path: TablePath, sample: int | None) -> None:
    """Print the keys of one version, one a line and in no order."""
    if not output.as_json:
        client.stream_keys(*path, _print_lines, sample=sample)
        return
    has_begun = False

    def print_members(piece: TableKeys) -> None:
        nonlocal has_begun
        before = "," if has_begun else f'{{"version":{piece.version},"keys":['
        has_begun = True
        click.echo(before + json_of(piece.keys)[1:-1], nl=False)

    client.stream_keys(*path, print_members, sample=sample)
    click.echo("]}")  # So a list that was cut short is not JSON.


def _print_lines(piece: TableKeys) -> None:
    if isinstance(piece.keys, list):
        text = "\n".join(map(printable, piece.keys))
    else:
        text = json_of(piece.keys)[1:-1].replace(",", "\n")  # Far quicker than `str` of each.
    click.echo(text, nl=len(piece.keys) > 0)


@click.command()
@engine_or_table_argument
@click.option(
    "--sample", type=click.IntRange(1), metavar="N", help="The rows to measure.  [default: 10000]"
)
@connected
def stats(client: Client, output: Output, path: TablePath, sample: int | None) -> None:
    """Print the norms and ages of a sample of a table's rows, or of each table's."""
    if path.table:
        found = {path.table: client.stats(*path, sample=sample)}
    else:
        engine = client.get_engine(path.engine)  # An alias may move between the tables.
        found = {name: client.stats(engine.name, name, sample=sample) for name in engine.tables}
    rows = ((f"{one.engine}/{name}", *_cells(one)) for name, one in found.items())
    output.table(found.get(path.table) or {"tables": found}, _STATS_HEADINGS, rows)


def _cells(found: Statistics) -> list[object]:
    norm, age = found.norm, found.age_seconds
    return [
        found.version,
        *(f"{count:,}" for count in (found.rows, found.sampled, found.zero_rows)),
        *([f"{value:.4g}" for value in astuple(norm)] if norm else "-----"),
        *(map(_age, (age.min, age.p50, age.max)) if age else "---"),
    ]


def _age(seconds: float) -> str:
    length, unit = next((pair for pair in _UNITS if seconds >= pair[0]), (1, "s"))
    return f"{seconds / length:.1f}{unit}"


COMMANDS = (keys, stats)
