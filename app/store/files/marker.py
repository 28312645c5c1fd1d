"""The file that ties a snapshot store to its journal."""

from app.store.files.interface import Files

MARKER = "journal-id"


def write_marker(files: Files, journal_id: str) -> None:
    files.write(MARKER, f"{journal_id}\n".encode())


def marked_id(files: Files) -> str:
    return files.read(MARKER).decode(errors="replace").strip()


def marked_id_if_any(files: Files, names: list[str]) -> str | None:
    return marked_id(files) if MARKER in names else None
