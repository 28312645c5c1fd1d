"""The names of the folders of snapshots and bulk loads."""

import re
import secrets
from collections.abc import Iterable

_FOLDER = re.compile(r"(?:snapshot-([0-9]+)|load)-[0-9a-f]+")


def new_folder_name(snapshot_version: int | None = None) -> str:
    kind = "load" if snapshot_version is None else f"snapshot-{snapshot_version:012}"
    return f"{kind}-{secrets.token_hex(6)}"


def folders_among(names: Iterable[str]) -> dict[str, int]:
    """Those that `new_folder_name` gave, each with its snapshot's version. A bulk load has 0."""
    return {name: int(match[1] or 0) for name in names if (match := _FOLDER.fullmatch(name))}
