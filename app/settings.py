"""Every setting of a server. Each is a flag of `tpu-embed serve` with an `EMBED_` twin."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import click

MiB = 1 << 20
FEWEST_CONNECTIONS = 16


class ByteSize(click.ParamType):  # type: ignore[type-arg]
    """`4096`, `4GiB`, `4Gi` as Kubernetes writes it, or `4GB` for powers of ten."""

    name = "bytes"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KMGT])(I?))?B?", str(value).strip().upper())
        if match:
            power = " KMGT".index(match[2] or " ")
            if size := int(float(match[1]) * (1024 if match[3] else 1000) ** power):
                return size
        raise click.BadParameter(f"{value!r} is not a size like 1048576 or 4GiB.", ctx, param)


def _flag(default: Any, kind: Any, description: str) -> Any:
    return field(default=default, metadata={"type": kind, "help": description})


_COUNT = click.IntRange(min=1)
_SECONDS = click.FloatRange(min=0, min_open=True)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str = _flag("127.0.0.1", str, "The address to listen on.")
    port: int = _flag(8080, click.IntRange(0, 65535), "The port to listen on; 0 picks one.")
    data_dir: Path = _flag(
        Path("data"),
        click.Path(file_okay=False, path_type=Path),
        "Holds the embedded journal, snapshots and compiled programs.",
    )
    platform: Literal["auto", "tpu", "gpu", "cpu"] = _flag(
        "auto",
        click.Choice(["auto", "tpu", "gpu", "cpu"]),
        "A named platform that is absent fails the start.",
    )
    memory_limit: int | None = _flag(
        None,
        ByteSize(),
        "For tables, on each device and on the host. By default, most of what each has.",
    )
    drain_seconds: float = _flag(
        0.0, click.FloatRange(min=0), "How long to serve on after SIGTERM, with /readyz at 503."
    )
    journal: str | None = _flag(
        None,
        str,
        "postgresql://… makes this server one replica of many. By default, SQLite in the data dir.",
    )
    journal_timeout_seconds: float = _flag(
        10.0,
        click.FloatRange(min=1),
        "After this, a silent PostgreSQL counts as away, and a frozen replica loses its lock.",
    )
    max_lag_seconds: float | None = _flag(
        None, _SECONDS, "A replica this far behind the journal fails /readyz."
    )
    snapshots: str | None = _flag(
        None,
        str,
        "A folder, s3://… or gs://…, which all replicas must share. "
        "By default, a folder in the data dir.",
    )
    snapshot_interval: float = _flag(
        3600.0, _SECONDS, "Seconds between snapshots; sooner when the journal outgrows the tables."
    )
    coordinator: str | None = _flag(
        None, str, "host:port of process 0, for one server across several hosts."
    )
    process_count: int = _flag(1, _COUNT, "How many processes that server has.")
    process_id: int = _flag(
        0, click.IntRange(min=0), "Which of them this is. Process 0 takes the traffic."
    )
    process_timeout_seconds: float = _flag(
        15.0, click.FloatRange(min=1), "A process that is silent for this long ends them all."
    )
    import_root: str | None = _flag(
        None, str, "The folder, s3://… or gs://… prefix that `source=` may read under."
    )
    no_auth: bool = _flag(False, bool, "Allow listening beyond loopback without keys.")
    tls_cert: Path | None = _flag(None, _FILE, "A PEM certificate chain, to serve HTTPS.")
    tls_key: Path | None = _flag(None, _FILE, "Its private key, unless that file holds it.")

    max_body_bytes: int = _flag(64 * MiB, ByteSize(), "Of a request, imports aside.")
    max_keys: int = _flag(1 << 20, _COUNT, "Keys or bags in a request, or rows in a sample.")
    max_features: int = _flag(1024, _COUNT, "Features, or tables, in a request.")
    max_reply_bytes: int = _flag(
        256 * MiB, ByteSize(), "Of the values that a request reads or writes, counted as float32."
    )
    max_key_bytes: int = _flag(1024, click.IntRange(1, 1 * MiB), "Of a string key, in UTF-8.")
    max_k: int = _flag(10_000, _COUNT, "Results for each query of a search.")
    max_search_work: int = _flag(
        10**12, _COUNT, "Of a search or score: queries times rows times their dim."
    )

    max_connections: int = _flag(
        10_000,
        click.IntRange(min=FEWEST_CONNECTIONS),
        "Or as many as the limit on open files allows. The idlest is closed for a new one.",
    )
    max_queued_requests: int = _flag(512, _COUNT, "Requests that wait or run; more get 429.")
    max_queued_bytes: int = _flag(
        512 * MiB, ByteSize(), "Of those requests' bodies and replies; more get 429."
    )
    max_batch_keys: int = _flag(65_536, _COUNT, "Waiting lookups join a device batch up to this.")
    body_timeout_seconds: float = _flag(
        30.0,
        _SECONDS,
        "For headers, a body or a MiB of an import; for a reader to take more of a reply.",
    )
    chip_deadline_seconds: float = _flag(
        60.0, _SECONDS, "A chip with work that finishes none in this time fails the probes."
    )

    log_format: Literal["auto", "json", "text"] = _flag(
        "auto", click.Choice(["auto", "json", "text"]), "auto is text on a terminal, else JSON."
    )
    access_log: bool = _flag(False, bool, "Log every request, successful lookups and probes too.")
