"""A file on its way into the scratch folder, inflated as it comes if it is gzip."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from app.transfer.inflater import Inflater
from tpu.errors import quoted

# As much of a name as any file system takes.
_NAME_BYTES = 255


def is_gzip_name(name: str) -> bool:
    return name.lower().endswith(".gz")


def place_for(name: str, number: int, scratch: Path) -> Path:
    """For a copy of a part, in a folder of its own. Messages name a part by its file."""
    folder = scratch / str(number)
    folder.mkdir(parents=True)
    return folder / name.encode()[:_NAME_BYTES].decode(errors="ignore")


def keep(chunks: Iterable[bytes], path: Path, check: Callable[[], None], *, gzip: bool) -> Path:
    """Saves a source's part. `check` is called between pieces, and may raise to end it."""
    with path.open("xb") as file:
        for piece in _inflated(chunks, quoted(path.name)) if gzip else chunks:
            check()
            file.write(piece)
    return path


def _inflated(chunks: Iterable[bytes], what: str) -> Iterator[bytes]:
    inflater = Inflater(what)
    for chunk in chunks:
        yield from inflater.feed(chunk)
        yield b""  # A chunk may hold nothing, and the caller's check is still due.
    inflater.finish()
