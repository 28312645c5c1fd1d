"""gzip that is handed over a chunk at a time: a request's body, or a source's part."""

import zlib
from collections.abc import Iterator

from app.formats.common.part import invalid_file
from app.settings import MiB
from tpu.errors import Invalid

_MAGIC = b"\x1f\x8b"
_GZIP_FRAMING = 16 + zlib.MAX_WBITS
_FIRST_STEP_BYTES = 1 << 10


class Inflater:
    """`gzip.GzipFile` pulls its input, so an upload would hold a thread for as long as it took."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._member = zlib.decompressobj(_GZIP_FRAMING)
        self._is_first = True
        self._start = b""
        """The member's first two bytes."""
        self._step = _FIRST_STEP_BYTES

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Pieces of at most a MiB, however much the chunk holds."""
        at = 0
        while at < len(chunk):
            # zlib copies all that follows a member, so each starts with small steps.
            data = chunk[at : at + self._step]
            at += len(data)
            self._step = min(2 * self._step, MiB)
            if self._member.eof:
                if not (data := data.lstrip(b"\0")):  # Padding, which gzip allows too.
                    continue
                self._member = zlib.decompressobj(_GZIP_FRAMING)
                self._is_first, self._start = False, b""
            yield from self._inflate(data)
            if self._member.eof:
                at -= len(self._member.unused_data)
                self._step = _FIRST_STEP_BYTES

    def finish(self) -> None:
        if not self._member.eof:
            raise self._refusal("is cut short: its gzip data has no end. Send it again, whole")

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        self._start = (self._start + data[:2])[:2]
        if not _MAGIC.startswith(self._start):
            raise self._refusal(
                "is not gzip. Compress it, or leave out the '.gz' or the Content-Encoding"
                if self._is_first
                else "has other bytes after its gzip data. Compress it again"
            )
        try:
            while not self._member.eof and (piece := self._member.decompress(data, MiB)):
                yield piece
                data = self._member.unconsumed_tail
        except zlib.error as cause:
            reason = str(cause).rpartition(": ")[2]
            raise self._refusal(f"is damaged gzip ({reason}). Send it again") from None

    def _refusal(self, fault: str) -> Invalid:
        return invalid_file(f"{self._what} {fault}.")
