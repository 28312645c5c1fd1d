"""Engines, tables and aliases."""

from collections.abc import Mapping
from typing import Unpack

from ..core import Core
from ..encoding import engine_path, segment, without_none
from ..options import TablePatch, TableSpec
from ..replies import AliasMoved, Engine, Engines, Versioned
from ..steps import Steps, method


class CatalogMethods(Core):
    @method
    def list_engines(self) -> Steps[Engines]:
        """Every engine and alias."""
        return self._ask(Engines, self._request("GET", "/v1/engines"))

    @method
    def get_engine(self, engine: str) -> Steps[Engine]:
        """An engine, by its name or an alias."""
        return self._ask(Engine, self._request("GET", engine_path(engine)))

    @method
    def create_engine(
        self, engine: str, tables: Mapping[str, TableSpec], *, idempotency_key: str | None = None
    ) -> Steps[Engine]:
        """The same tables again change nothing. Other ones are a `Conflict`."""
        request = self._request("PUT", engine_path(engine), {"tables": tables})
        return self._write(Engine, request, idempotency_key)

    @method
    def delete_engine(self, engine: str, *, idempotency_key: str | None = None) -> Steps[Versioned]:
        """A `Conflict` while an alias names it."""
        return self._write(Versioned, self._request("DELETE", engine_path(engine)), idempotency_key)

    @method
    def add_table(
        self, engine: str, table: str, spec: TableSpec, *, idempotency_key: str | None = None
    ) -> Steps[Engine]:
        """The same spec again changes nothing. Another is a `Conflict`."""
        request = self._request("PUT", engine_path(engine, table), spec)
        return self._write(Engine, request, idempotency_key)

    @method
    def patch_table(
        self,
        engine: str,
        table: str,
        *,
        idempotency_key: str | None = None,
        **changes: Unpack[TablePatch],
    ) -> Steps[Engine]:
        """Changes how a table trains or is bounded. Its rows stay."""
        request = self._request("PATCH", engine_path(engine, table), changes)
        return self._write(Engine, request, idempotency_key)

    @method
    def drop_table(
        self, engine: str, table: str, *, idempotency_key: str | None = None
    ) -> Steps[Engine]:
        """Deletes a table with its rows."""
        request = self._request("DELETE", engine_path(engine, table))
        return self._write(Engine, request, idempotency_key)

    @method
    def set_alias(
        self,
        alias: str,
        engine: str,
        *,
        if_engine: str | None = None,
        idempotency_key: str | None = None,
    ) -> Steps[AliasMoved]:
        """Creates or moves an alias. With `if_engine`, a `Conflict` unless it now names that."""
        body = without_none(engine=engine, if_engine=if_engine)
        request = self._request("PUT", f"/v1/aliases/{segment(alias)}", body)
        return self._write(AliasMoved, request, idempotency_key)

    @method
    def delete_alias(
        self, alias: str, *, if_engine: str | None = None, idempotency_key: str | None = None
    ) -> Steps[AliasMoved]:
        """Its engine stays."""
        query = without_none(if_engine=if_engine)
        request = self._request("DELETE", f"/v1/aliases/{segment(alias)}", query=query)
        return self._write(AliasMoved, request, idempotency_key)
