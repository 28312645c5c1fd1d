"""One table, from a file or to one."""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar, Unpack

from ..encoding import engine_path, without_none
from ..files import Download, FileUpload, PathLike, Progress
from ..formats import format_of, format_to_import
from ..options import ImportOptions
from ..replies import Exported, Imported, Pending
from ..retries import retried
from ..steps import Block, Request, Steps, method
from .operations import Accepted, OperationMethods

Reply = TypeVar("Reply")


class TableFileMethods(OperationMethods):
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
        target = f"{engine_path(engine, table)}/export"
        query = {"format": format or format_of(path)}
        request = self._request("GET", target, query=query, long=True)
        return retried(partial(self._download, request, path, progress), self._retries)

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
                query["format"] = format_to_import(file, source)
            upload = None if file is None else FileUpload(file, progress)
            if upload:
                yield Block(upload.read_head)
            target = f"{engine_path(engine, table)}/import"
            return (yield from self._operate(kind, target, None, key, query, upload))

    def _download(
        self, request: Request, path: PathLike, progress: Progress | None
    ) -> Steps[Exported]:
        with Download(path, progress) as download:
            received = yield from self._attempt(request._replace(sink=download.write))
            version = self._number_in(received, "Embed-Version")
            yield Block(download.keep)
        return Exported(version, download.size)
