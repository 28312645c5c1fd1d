"""Commands that work on this machine's chips and data."""

import dataclasses
import json
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import Any, TypeVar

import click

from app.logs import configure_logging
from app.settings import Settings
from tpu.errors import EmbeddingError, StartupError

Command = TypeVar("Command", bound=Callable[..., Any])

_REPORTED_PACKAGES = ("tpu-embedding-server", "jax", "jaxlib", "numba", "numpy")


def setting_flags(*names: str) -> Callable[[Command], Command]:
    """Adds these settings, or all of them, as flags with environment twins."""

    def decorate(command: Command) -> Command:
        for setting in reversed(dataclasses.fields(Settings)):
            if not names or setting.name in names:
                command = click.option(
                    f"--{setting.name.replace('_', '-')}",
                    envvar=f"EMBED_{setting.name.upper()}",
                    default=setting.default,
                    is_flag=setting.metadata["type"] is bool,
                    show_default=True,
                    show_envvar=True,
                    **setting.metadata,
                )(command)
        return command

    return decorate


@contextmanager
def plain_failures() -> Iterator[None]:
    """A fault that a person can fix ends the command with its message, and no traceback."""
    try:
        yield
    except (StartupError, EmbeddingError) as error:
        raise click.ClickException(str(error)) from error


@click.command()
@setting_flags()
def serve(**flags: Any) -> None:
    """Run the server.

    EMBED_READ_KEYS, EMBED_WRITE_KEYS and EMBED_ADMIN_KEYS hold comma-separated bearer tokens.
    """
    settings = Settings(**flags)
    configure_logging(settings.log_format)
    # As a container's process 1, it would ignore a SIGTERM that came during this long import.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    from app import server

    with plain_failures():
        server.serve(settings)


@click.command()
@setting_flags("platform", "memory_limit")
@click.option(
    "--programs/--no-programs",
    default=None,
    help="Compile every program for large tables, and check its memory.  [default: off on a CPU]",
)
@click.option("--json", "as_json", is_flag=True, help="Print a report to attach to a bug.")
def selftest(platform: Any, memory_limit: int | None, programs: bool | None, as_json: bool) -> None:
    """Check the kernels' answers and the programs' memory on this machine's chips."""
    from tpu.node import Node, NodeOptions
    from tpu.selftest.report import Report, run_selftest

    node = Node(NodeOptions(platform=platform, memory_limit_bytes=memory_limit))
    try:
        node.initialize()
        report = run_selftest(node, partial(click.echo, err=as_json), programs=programs)
    except StartupError as error:
        report = Report(fault=str(error))
    finally:
        node.close_host()
    if as_json:
        versions = {name: metadata.version(name) for name in _REPORTED_PACKAGES}
        head = {"passed": not report.failures, "versions": versions | {"python": python_version()}}
        click.echo(json.dumps(head | dataclasses.asdict(report), indent=2))
    if report.failures:
        raise click.ClickException(
            report.fault or f"{report.failures} check(s) failed. Do not serve from this machine."
        )


@click.command("load-backup")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@setting_flags("data_dir", "journal", "snapshots")
def load_backup(folder: Path, **flags: Any) -> None:
    """Start a new data dir from a copy of one snapshot's FOLDER."""
    from app import locations
    from app.store.tools import backup

    settings = Settings(**flags)
    with (
        plain_failures(),
        locations.claimed_data_dir(settings.data_dir),
        locations.open_database(settings) as database,
    ):
        version = backup.load_backup(folder, database, locations.open_files(settings))
    click.echo(f"Loaded version {version}. Start the server with the same flags.")


@click.command()
@setting_flags("data_dir", "journal", "snapshots", "journal_timeout_seconds")
@click.option("--from-snapshots", help="The embedded server's --snapshots, if it had that flag.")
def migrate(from_snapshots: str | None, **flags: Any) -> None:
    """Copy a stopped server's data dir to the --journal and --snapshots of replicas."""
    from app import locations
    from app.store.database.sqlite import JOURNAL_FILE, SqliteDatabase
    from app.store.tools import migrate

    settings = Settings(**flags)
    folder = settings.data_dir
    if not (folder / JOURNAL_FILE).is_file():
        raise click.ClickException(f"{folder} holds no embedded journal. Check --data-dir.")
    configure_logging("text")
    with (
        plain_failures(),
        locations.claimed_data_dir(folder),
        locations.open_shared_database(settings) as target,
        closing(SqliteDatabase(folder)) as source,
    ):
        embedded = dataclasses.replace(settings, snapshots=from_snapshots)
        source_files = locations.open_files(embedded, "--from-snapshots")
        target_files = locations.open_files(settings)
        version = migrate.migrate(folder, source, source_files, target, target_files)
    click.echo(f"Migrated version {version}. Start replicas with this --journal and --snapshots.")


COMMANDS = (serve, selftest, load_backup, migrate)
