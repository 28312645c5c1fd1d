"""How a command names a table."""

from typing import NamedTuple

import click


class TablePath(NamedTuple):
    engine: str
    table: str

    @classmethod
    def parse(cls, _context: click.Context, _parameter: click.Parameter, text: str) -> "TablePath":
        names = text.split("/")
        if len(names) != 2 or not all(names):
            raise click.BadParameter(f"{text!r} is not an engine and a table, like words/glove.")
        return cls(*names)

    def __str__(self) -> str:
        return "/".join(self)


def _engine_or_table(context: click.Context, parameter: click.Parameter, text: str) -> TablePath:
    """An engine alone has the table ''."""
    return TablePath.parse(context, parameter, text) if "/" in text else TablePath(text, "")


table_argument = click.argument("path", metavar="ENGINE/TABLE", callback=TablePath.parse)
engine_or_table_argument = click.argument(
    "path", metavar="ENGINE[/TABLE]", callback=_engine_or_table
)
