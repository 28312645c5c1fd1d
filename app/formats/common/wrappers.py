"""Names the archive or the compression around a file that its format has refused."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from app.formats.common.part import invalid_file
from tpu.errors import Invalid

_WRAPPERS = {
    rb"\x1f\x8b": (
        "compressed with gzip. Send a body with the header `Content-Encoding: gzip`, end a "
        "source's name in '.gz', or decompress it first"
    ),
    rb"\x28\xb5\x2f\xfd": "zstd: decompress it first",
    rb"BZh[1-9]1AY&SY": "bzip2: decompress it first",
    rb"\xfd7zXZ\x00": "xz: decompress it first",
    rb"PK\x03\x04": (
        "a zip archive. Unpack it first or, if it is .npz, .pt or .xlsx, save the table in an "
        "import format"
    ),
    rb".{257}ustar": "a tar archive: unpack it first",
    rb"version https://git-lfs": "a Git LFS pointer: fetch the file that it stands for",
}


@contextmanager
def naming_wrappers(path: Path) -> Iterator[None]:
    """Replaces a parser's puzzled message when the table is inside something else."""
    try:
        yield
    except Invalid:
        with path.open("rb") as file:
            start = file.read(512)
        for signature, advice in _WRAPPERS.items():
            if re.match(signature, start, re.DOTALL):
                raise invalid_file(f"The file is {advice}.") from None
        raise
