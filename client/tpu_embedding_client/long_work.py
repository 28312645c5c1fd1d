"""Imports, exports, snapshots and restores. A `start_` method returns once the work is accepted."""

import os
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar, Unpack

import msgspec

from .core import Core, engine_path, segment
from .errors import OperationFailed, TimedOut
from .features import without_none
from .files import Download, FileUpload, PathLike, Progress, Upload, format_of
from .options import ImportOptions
from .replies import Engine, Exported, Imported, Operation, Pending, Snapshot, Versioned
from .steps import Block, Request, Sleep, Steps, method

Reply = TypeVar("Reply")

_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.005, 0.5
# Of the time waited so far, so that the result is seen at most this much late.
_POLL_SHARE = 0.1


class Accepted(msgspec.Struct):
    id: str


class _Snapshots(msgspec.Struct):
    snapshots: list[Snapshot]


class LongWorkMethods(Core):
    @method
    def import_table(
        self,
        engine: str,
        table: str,
        file: PathLike | BinaryIO | None = None,
        *,
        progress: Progress | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[ImportOptions],
    ) -> Steps[Imported]:
        """Loads a local file, or `source`, all at once or not at all. `progress` counts bytes.

        A file that is compressed with gzip is sent as it is, and the server inflates it.
        """
        return self._import(Imported, engine, table, file, progress, idempotency_key, options)

    @method
    def start_import(
        self,
        engine: str,
        table: str,
        file: PathLike | BinaryIO | None = None,
        *,
        progress: Progress | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[ImportOptions],
    ) -> Steps[Pending[Imported]]:
        """As `import_table`, but returns once the file has been sent."""
        steps = self._import(Accepted, engine, table, file, progress, idempotency_key, options)
        return Pending((yield from steps).id, Imported)

    @method
    def export_table(
        self,
        engine: str,
        table: str,
        path: PathLike,
        *,
        format: str | None = None,
        progress: Progress | None = None,
    ) -> Steps[Exported]:
        """Saves one version of a table. The file appears whole or not at all."""
        target, query = (
            f"{engine_path(engine, table)}/export",
            {"format": format or format_of(path)},
        )
        request = self._request("GET", target, query=query, long=True)
        return self._retried(partial(self._download, request, path, progress))

    @method
    def take_snapshot(self, *, idempotency_key: str | None = None) -> Steps[Versioned]:
        """Takes one now. It is kept until it is deleted."""
        return self._operate(Versioned, "/v1/snapshots", key=idempotency_key)

    @method
    def start_snapshot(self, *, idempotency_key: str | None = None) -> Steps[Pending[Versioned]]:
        """As `take_snapshot`, but returns at once."""
        accepted = yield from self._operate(Accepted, "/v1/snapshots", key=idempotency_key)
        return Pending(accepted.id, Versioned)

    @method
    def list_snapshots(self) -> Steps[list[Snapshot]]:
        """Those taken on request are `pinned`."""
        return (yield from self._ask(_Snapshots, self._request("GET", "/v1/snapshots"))).snapshots

    @method
    def delete_snapshot(
        self, version: int, *, idempotency_key: str | None = None
    ) -> Steps[Versioned]:
        """Deletes a snapshot that was taken on request."""
        request = self._request("DELETE", f"/v1/snapshots/{version:d}")
        return self._write(Versioned, request, idempotency_key)

    @method
    def restore(
        self, new: str, *, engine: str, version: int, idempotency_key: str | None = None
    ) -> Steps[Engine]:
        """Makes the engine `new` from what `engine` was at `version`."""
        return self._restore(Engine, new, engine, version, idempotency_key)

    @method
    def start_restore(
        self, new: str, *, engine: str, version: int, idempotency_key: str | None = None
    ) -> Steps[Pending[Engine]]:
        """As `restore`, but returns at once."""
        accepted = yield from self._restore(Accepted, new, engine, version, idempotency_key)
        return Pending(accepted.id, Engine)

    @method
    def get_operation(self, id: str) -> Steps[Operation]:
        """How started work is going."""
        return self._operation(id)

    @method
    def wait(
        self,
        pending: Pending[Reply],
        *,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> Steps[Reply]:
        """The result of started work. `progress` counts rows. A timeout does not stop the work."""
        began = time.monotonic()
        while (operation := (yield from self._operation(pending.id))).state == "running":
            if progress:
                progress(operation.rows, None)
            waited = time.monotonic() - began
            if timeout is not None and waited >= timeout:
                raise TimedOut(f"Operation {pending.id} is still running after {timeout:g} s.")
            pause = max(_POLL_SHARE * waited, _SHORTEST_POLL_SECONDS)
            yield Sleep(min(pause, _LONGEST_POLL_SECONDS))
        if fault := operation.error:
            raise OperationFailed(fault.message, fault.code, fault.field)
        result = self._decoded(pending.kind, msgspec.msgpack.encode(operation.result))
        self._note_written(result)
        return result

    def _operation(self, id: str) -> Steps[Operation]:
        return self._ask(Operation, self._request("GET", f"/v1/operations/{segment(id)}"))

    def _restore(
        self, kind: type[Reply], new: str, engine: str, version: int, key: str | None
    ) -> Steps[Reply]:
        body = {"engine": engine, "version": version}
        return self._operate(kind, f"{engine_path(new)}/restore", body, key)

    def _import(
        self,
        kind: type[Reply],
        engine: str,
        table: str,
        file: PathLike | BinaryIO | None,
        progress: Progress | None,
        key: str | None,
        options: ImportOptions,
    ) -> Steps[Reply]:
        source = options.get("source")
        if (file is None) == (source is None):
            raise TypeError("An import takes a file or a source, and not both.")
        with ExitStack() as opened:
            if isinstance(file, str | os.PathLike):
                file = opened.enter_context(Path(file).open("rb"))
            query = without_none(**options)
            if "format" not in query:
                name = source or str(getattr(file, "name", ""))
                query["format"] = format_of(name, may_be_gzip=True)
            upload = None if file is None else FileUpload(file, progress)
            if upload:
                yield Block(upload.read_head)
            target = f"{engine_path(engine, table)}/import"
            return (yield from self._operate(kind, target, None, key, query, upload))

    def _operate(
        self,
        kind: type[Reply],
        target: str,
        body: object = None,
        key: str | None = None,
        query: dict[str, object] | None = None,
        upload: Upload | None = None,
    ) -> Steps[Reply]:
        request = self._request("POST", target, body, query=query, upload=upload, long=True)
        if kind is Accepted:
            request.headers.append("Prefer: respond-async")
        if upload and upload.is_gzip:
            request.headers.append("Content-Encoding: gzip")
        return self._write(kind, request, key)

    def _download(
        self, request: Request, path: PathLike, progress: Progress | None
    ) -> Steps[Exported]:
        with Download(path, progress) as download:
            received = yield from self._attempt(request._replace(sink=download.write))
            version = self._number_in(received, "Embed-Version")
            yield Block(download.keep)
        return Exported(version, download.size)
