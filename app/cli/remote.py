"""What the commands for a running server share: the connection, waiting and plain failures.

`app/cli/client` is a link to the client's package. The wheel holds a copy under that name, so the
commands need no other distribution, and cannot clash with a client that is installed beside them.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import click

from app.cli.client import (
    Client,
    ClientError,
    ConnectionFailed,
    Pending,
    Refused,
    TimedOut,
    Unauthenticated,
    Untrusted,
)
from app.cli.client.endpoint import DEFAULT_URL
from app.cli.output import Output, printable, progress_bar

Result = TypeVar("Result")

_FLAGS = (
    click.option("--json", "as_json", is_flag=True, help="Print JSON."),
    click.option(
        "--url", envvar="EMBED_URL", default=DEFAULT_URL, show_default=True, show_envvar=True
    ),
    click.option(
        "--api-key",
        envvar="EMBED_KEY",
        show_envvar=True,
        help="The bearer token. Prefer the variable: other users can see a command's flags.",
    ),
    click.option(
        "--timeout",
        type=click.FloatRange(0, 1e6, min_open=True),
        default=30,
        show_default=True,
        help="Seconds to wait for a silent server. Long work is not bound by it.",
    ),
)


def waited_for(client: Client, pending: Pending[Result], label: str) -> Result:
    with progress_bar(label) as progress:
        return client.wait(pending, progress=progress)


def _hint(error: Exception) -> str | None:
    match error:
        case TimedOut():
            return None  # A server is there, so starting one would not help.
        case Untrusted():
            return (
                "Use a host name that its certificate has, "
                "and give a private authority in SSL_CERT_FILE."
            )
        case ConnectionFailed():
            return "Start a server with 'tpu-embed serve', or name one with --url or EMBED_URL."
        case Unauthenticated():
            return "Give the key in EMBED_KEY, or with --api-key."
        case Refused():
            for flag in click.get_current_context().command.params:
                if isinstance(flag, click.Option) and flag.name == error.field:
                    return f"On this command, {flag.name} is {flag.opts[0]}."
    return None


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the shared flags, and passes the command a `Client` and an `Output` first."""

    @functools.wraps(command)
    def run(as_json: bool, url: str, api_key: str | None, timeout: float, **given: Any) -> None:
        try:
            with Client(url, key=api_key, timeout=timeout) as client:
                command(client, Output(as_json), **given)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects.
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(printable(f"{place}{error.strerror or error}")) from error
        except (ClientError, ValueError) as error:
            lines = printable(str(error)), _hint(error)
            raise click.ClickException("\n".join(filter(None, lines))) from error

    for flag in reversed(_FLAGS):
        run = flag(run)
    return run
