"""Commands that read rows. Keys are sent as typed: an integer table takes decimal strings."""

import math
from typing import get_args

import click

from app.cli.arguments import TablePath, table_argument
from app.cli.client import Client, Feature
from app.cli.client.options import Metric, OnMissing
from app.cli.output import Output
from app.cli.remote import connected


@click.command()
@table_argument
@click.argument("keys", nargs=-1, required=True)
@click.option(
    "--on-missing",
    type=click.Choice(get_args(OnMissing)),
    help="For a key with no row. By default initial where the table has an optimizer, else zeros.",
)
@connected
def lookup(
    client: Client,
    output: Output,
    path: TablePath,
    keys: tuple[str, ...],
    on_missing: OnMissing | None,
) -> None:
    """Print the rows of KEYS. Put -- before a key that starts with a dash."""
    found = client.lookup_features(path.engine, {path.table: Feature(keys, on_missing=on_missing)})
    values, missing = found.values[path.table], found.missing[path.table]
    result = {"engine": found.engine, "version": found.version, "keys": keys}
    absent = set(missing)
    rows = (
        (key, "no" if at in absent else "yes", " ".join(map(str, values[at])))
        for at, key in enumerate(keys)
    )
    output.table(result | {"values": values, "missing": missing}, ("KEY", "FOUND", "VALUES"), rows)


def _vectors(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[list[float]]:
    try:
        rows = [list(map(float, text.strip("[] ").replace(",", " ").split())) for text in texts]
    except ValueError as error:
        raise click.BadParameter(f"{error}. Write it like 0.5,-1,2.") from error
    if len(set(map(len, rows))) > 1:
        raise click.BadParameter("The vectors differ in length.")
    return rows


_vector_option = click.option(
    "--vector", "vectors", multiple=True, callback=_vectors, help="A query, like 0.5,-1,2."
)
_metric_option = click.option(
    "--metric", type=click.Choice(get_args(Metric)), default="cosine", show_default=True
)
_query_table_option = click.option(
    "--query-table", help="The table that the queries' keys are from, if not TABLE."
)


def _query(keys: tuple[str, ...], table: str | None) -> Feature | None:
    return Feature(keys, table=table, on_missing="error") if keys else None


@click.command()
@table_argument
@click.argument("keys", nargs=-1)
@_vector_option
@click.option("-k", type=int, default=10, show_default=True, help="Neighbours for each query.")
@_metric_option
@_query_table_option
@click.option("--within", multiple=True, metavar="TABLE", help="Only keys that this table has.")
@click.option("--without", multiple=True, metavar="TABLE", help="No keys that this table has.")
@connected
def search(
    client: Client,
    output: Output,
    path: TablePath,
    keys: tuple[str, ...],
    vectors: list[list[float]],
    k: int,
    metric: Metric,
    query_table: str | None,
    within: tuple[str, ...],
    without: tuple[str, ...],
) -> None:
    """Print the nearest rows to each of KEYS, leaving out the key's own."""
    if bool(keys) == bool(vectors):
        raise click.UsageError("Give KEYS or --vector, and not both.")
    own = [[key] for key in keys] if query_table in (None, path.table) else []
    hits = client.search(
        *path,
        vectors or None,
        query=_query(keys, query_table),
        k=k,
        metric=metric,
        exclude=own or None,
        within=within,
        without=without,
    )
    rows = (
        (keys[at] if keys else at + 1, key, f"{score:.4f}")
        for at, found in enumerate(hits.keys)
        for key, score in zip(found, hits.scores[at], strict=True)
    )
    output.table(hits, ("QUERY", "KEY", metric.upper()), rows)


@click.command()
@table_argument
@click.argument("candidates", nargs=-1, required=True)
@click.option("--query", "keys", multiple=True, metavar="KEY", help="A query: this key's row.")
@_vector_option
@_metric_option
@_query_table_option
@connected
def score(
    client: Client,
    output: Output,
    path: TablePath,
    candidates: tuple[str, ...],
    keys: tuple[str, ...],
    vectors: list[list[float]],
    metric: Metric,
    query_table: str | None,
) -> None:
    """Print the score of each of CANDIDATES for each query. One with no row shows a dash."""
    if bool(keys) == bool(vectors):
        raise click.UsageError("Give --query or --vector, and not both.")
    query = _query(keys, query_table)
    found = client.score(*path, vectors or None, query=query, candidates=candidates, metric=metric)
    rows = (
        (keys[at] if keys else at + 1, key, "-" if math.isnan(value) else f"{value:.4f}")
        for at, scores in enumerate(found.scores)
        for key, value in zip(candidates, scores, strict=True)
    )
    output.table(found, ("QUERY", "KEY", metric.upper()), rows)


COMMANDS = (lookup, search, score)
