"""An import as `multipart/form-data`: the request, and then the files that it names."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import msgspec
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from app.api.call import SmallBody
from app.api.errors import Undecodable
from app.api.exchange import content_encoding
from app.transfer.imports import Import
from app.transfer.sources.uploaded import UploadedRoot
from tpu.errors import TooLarge

MEDIA_TYPE = "multipart/form-data"
_REQUEST_FIRST = "The first part must be the request, in JSON, and the files must follow it."


def boundary_of(content_type: bytes) -> bytes | None:
    """None for a body of another type."""
    kind, options = parse_options_header(content_type)
    return options.get(b"boundary", b"") if kind == MEDIA_TYPE.encode() else None


class Form(ExitStack):
    """`write` the body to it, and then call `finish`. Closing it closes the file being written.

    `begin` gets the first part and its headers before any file is kept, and may refuse them all.
    """

    def __init__(
        self,
        boundary: bytes,
        scratch: Path,
        begin: Callable[[bytes, dict[bytes, bytes]], Import],
        *,
        is_digested: bool,
    ) -> None:
        super().__init__()
        self._scratch, self._begin, self._is_digested = scratch, begin, is_digested
        self._request = SmallBody()
        self._begun: tuple[Import, UploadedRoot] | None = None
        self._file: BinaryIO | None = None
        self._digests: dict[str, bytes] = {}
        self._headers: dict[bytes, bytes] = {}
        self._header, self._value = bytearray(), bytearray()
        self._has_ended = False
        if not boundary:
            raise _malformed("its Content-Type names no boundary")
        try:
            self._parser = MultipartParser(
                boundary,
                {
                    "on_part_begin": self._headers.clear,
                    "on_header_field": lambda data, a, b: self._header.extend(data[a:b]),
                    "on_header_value": lambda data, a, b: self._value.extend(data[a:b]),
                    "on_header_end": self._end_header,
                    "on_headers_finished": self._begin_part,
                    "on_part_data": lambda data, a, b: self._keep(memoryview(data)[a:b]),
                    "on_part_end": self._end_part,
                    "on_end": self._end,
                },
            )
        except FormParserError as cause:
            raise _malformed(cause) from None

    def write(self, piece: bytes) -> None:
        if self._begun:
            self._begun[0].check_room(len(piece))
        try:
            self._parser.write(piece)
        except FormParserError as cause:
            raise _malformed(cause) from None

    def finish(self) -> tuple[Import, UploadedRoot, bytes]:
        """With a digest that depends on neither the boundary nor the order of the files."""
        if not self._has_ended:
            raise _malformed("it ends before its last boundary")
        if not self._begun:
            raise Undecodable("undecodable", f"The body has no parts. {_REQUEST_FIRST}")
        job, root = self._begun
        for source, named_by in job.request.sources.items():
            with job.target.blaming(*named_by):
                root.files_of(source)
        contents = self._request.data, sorted(self._digests.items())
        return job, root, msgspec.msgpack.encode(contents)

    def _end_header(self) -> None:
        self._headers[bytes(self._header).lower()] = bytes(self._value).strip()
        self._header.clear()
        self._value.clear()

    def _begin_part(self) -> None:
        if self._begun:
            _, options = parse_options_header(self._headers.get(b"content-disposition"))
            names = (options.get(n, b"").decode(errors="replace") for n in (b"name", b"filename"))
            is_gzip = content_encoding(self._headers, "gzip") is not None
            self._name, path = self._begun[1].add(*names, is_gzip=is_gzip)
            self._file, self._digest = self.enter_context(path.open("xb")), hashlib.sha256()

    def _keep(self, data: memoryview) -> None:
        if self._file:
            self._file.write(data)
            if self._is_digested:
                self._digest.update(data)
            return
        try:
            self._request.write(data)
        except TooLarge as error:
            raise TooLarge(error.code, f"{_REQUEST_FIRST} {error.message}") from None

    def _end_part(self) -> None:
        if self._file:
            self.close()
            self._digests[self._name] = self._digest.digest()
            return
        try:
            job = self._begin(bytes(self._request.data), self._headers)
        except Undecodable as error:
            raise Undecodable(error.code, f"{_REQUEST_FIRST} {error.message}") from None
        self._begun = job, UploadedRoot(job.request.sources, self._scratch)

    def _end(self) -> None:
        self._has_ended = True


def _malformed(cause: object) -> Undecodable:
    return Undecodable("undecodable", f"The body is not valid {MEDIA_TYPE}: {cause}.")
