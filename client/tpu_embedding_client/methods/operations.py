"""Long work, awaited in its own call or, after a `start_` method, by `wait`."""

import time
from typing import TypeVar

import msgspec

from ..core import Core
from ..encoding import segment
from ..errors import OperationFailed, TimedOut
from ..files import Progress, Upload
from ..replies import Operation, Pending
from ..steps import Sleep, Steps, method

Reply = TypeVar("Reply")

_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.005, 0.5
# Of the time waited so far, so that the result is seen at most this much late.
_POLL_SHARE = 0.1


class Accepted(msgspec.Struct):
    id: str


class OperationMethods(Core):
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
