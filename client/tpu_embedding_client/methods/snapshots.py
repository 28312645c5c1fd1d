"""Snapshots, and engines restored from them."""

from typing import TypeVar

import msgspec

from ..encoding import engine_path
from ..replies import Engine, Pending, Snapshot, Versioned
from ..steps import Steps, method
from .operations import Accepted, OperationMethods

Reply = TypeVar("Reply")


class _Snapshots(msgspec.Struct):
    snapshots: list[Snapshot]


class SnapshotMethods(OperationMethods):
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

    def _restore(
        self, kind: type[Reply], new: str, engine: str, version: int, key: str | None
    ) -> Steps[Reply]:
        body = {"engine": engine, "version": version}
        return self._operate(kind, f"{engine_path(new)}/restore", body, key)
