"""The `tpu-embed` command. Only the commands that need JAX import it, and only once they run."""

import click

from app.cli import catalog, inside, local, rows, snapshots, transfer


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="tpu-embedding-server")
def main() -> None:
    """Embedding tables on TPU, GPU or CPU, with lookups and sparse updates over HTTP."""


for _module in (local, transfer, rows, inside, catalog, snapshots):
    for _command in _module.COMMANDS:
        main.add_command(_command)
