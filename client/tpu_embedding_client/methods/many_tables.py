"""Imports of many tables as one version: a checkpoint, or a delta."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, BinaryIO, TypeAlias, TypeVar, Unpack

from ..encoding import engine_path, without_none
from ..files import PathLike, Progress
from ..formats import format_to_import
from ..forms import Form
from ..options import ImportTablesOptions, TableImport
from ..replies import ImportedTables, Pending
from ..steps import Block, Steps, method
from .operations import Accepted, OperationMethods

Reply = TypeVar("Reply")

# Above this, asking first whether `if_label` holds costs little beside an upload in vain.
_ASKS_FIRST_BYTES = 32 << 20
_LOCAL_TWINS = {"source": "file", "delete_source": "delete_file"}


Tables: TypeAlias = Mapping[str, PathLike | BinaryIO | TableImport]


class ManyTablesMethods(OperationMethods):
    @method
    def import_tables(
        self,
        engine: str,
        tables: Tables,
        *,
        progress: Progress | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[ImportTablesOptions],
    ) -> Steps[ImportedTables]:
        """Loads, updates and deletes from many tables, as one version or not at all.

        A bare path or open file stands for `{"file": …}`. `progress` counts bytes.
        """
        return self._import_many(ImportedTables, engine, tables, progress, idempotency_key, options)

    @method
    def start_import_tables(
        self,
        engine: str,
        tables: Tables,
        *,
        progress: Progress | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[ImportTablesOptions],
    ) -> Steps[Pending[ImportedTables]]:
        """As `import_tables`, but returns once the files have been sent."""
        steps = self._import_many(Accepted, engine, tables, progress, idempotency_key, options)
        return Pending((yield from steps).id, ImportedTables)

    def _import_many(
        self,
        kind: type[Reply],
        engine: str,
        tables: Tables,
        progress: Progress | None,
        key: str | None,
        options: ImportTablesOptions,
    ) -> Steps[Reply]:
        target, fields = f"{engine_path(engine)}/import", dict(options)
        mode = fields.pop("mode", None)
        entries = {
            name: without_none(**table) if isinstance(table, Mapping) else {"file": table}
            for name, table in tables.items()
        }
        given = {member for entry in entries.values() for member in entry}
        is_local = not given.isdisjoint(_LOCAL_TWINS.values())
        if is_local and not given.isdisjoint(_LOCAL_TWINS):
            raise TypeError("An import takes local files or sources on the server, and not both.")
        with ExitStack() as opened:
            form = Form(opened, progress)
            form.request = request = fields | {"tables": entries}
            yield Block(partial(_complete, entries, mode, form))
            if not is_local:
                return (yield from self._operate(kind, target, request, key))
            # Under a caller's own key this may be a repeat, which finds the label moved on.
            if "if_label" in options and key is None and form.size > _ASKS_FIRST_BYTES:
                bare = self._request("POST", target, fields | {"tables": {}, "dry_run": True})
                yield from self._ask(ImportedTables, bare)
            return (yield from self._operate(kind, target, None, key, upload=form))


def _complete(entries: Mapping[str, dict[str, Any]], mode: object, form: Form) -> None:
    """Fills in modes and formats, and moves local files to the form."""
    for name, entry in entries.items():
        file, source = entry.get("file"), entry.get("source")
        for member, twin in _LOCAL_TWINS.items():
            if twin in entry:
                entry[member] = form.add(entry.pop(twin), f"{name}.{twin}")
        if "source" in entry:
            if mode is not None:
                entry.setdefault("mode", mode)
            if "format" not in entry:
                entry["format"] = format_to_import(file, source)
