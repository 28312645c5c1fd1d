"""Results on standard output, and progress on standard error."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import click
import msgspec

from app.cli.client.files import Progress


class Output:
    """Each method takes a result as JSON shows it, and then as people read it."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json

    def line(self, result: object, text: str) -> None:
        click.echo(json_of(result) if self.as_json else text)

    def table(
        self,
        result: object,
        headings: Sequence[str],
        rows: Iterable[Sequence[object]],
        footing: str = "",
    ) -> None:
        if self.as_json:
            click.echo(json_of(result))
            return
        cells = [headings, *([printable(str(cell)) for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
        if footing:
            click.echo(footing)


def printable(text: str) -> str:
    """A key comes from a stranger's file, and must not drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{count} B"


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """Appears, on a terminal, at the first report. Without a total it shows the count."""
    with ExitStack() as shown:
        bar: Any = None

        def report(done: int, total: int | None) -> None:
            nonlocal bar
            bar = bar or shown.enter_context(
                click.progressbar(
                    None if total else itertools.count(),
                    total or None,
                    label,
                    hidden=not sys.stderr.isatty(),
                    show_pos=not total,
                    file=sys.stderr,
                )
            )
            bar.update(done - bar.pos)

        yield report


def json_of(result: object) -> str:
    return msgspec.json.encode(result, enc_hook=lambda array: array.tolist()).decode()
