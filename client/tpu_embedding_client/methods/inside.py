"""A look inside a table: its keys and its statistics."""

from collections.abc import Callable
from functools import partial
from itertools import chain

import msgspec
import numpy as np

from ..core import Core
from ..encoding import engine_path, without_none
from ..errors import ConnectionFailed
from ..replies import KeyList, Statistics, TableKeys, Versioned
from ..retries import retried
from ..steps import Received, Request, Steps, method

_INTEGERS: dict[str, type[np.int64 | np.uint64]] = {
    "int64": np.int64,
    "uint64": np.uint64,
    "index": np.int64,
}
_STRINGS = msgspec.json.Decoder(str)


class InsideMethods(Core):
    @method
    def keys(
        self, engine: str, table: str, *, sample: int | None = None, min_version: int = 0
    ) -> Steps[TableKeys]:
        """The keys of one version, in no order, or a uniform sample of so many."""
        request = self._keys_request(engine, table, sample, min_version)

        def attempt() -> Steps[TableKeys]:
            pieces: list[TableKeys] = []
            listed = yield from self._list(request, pieces.append)
            return TableKeys(listed.version, _joined([piece.keys for piece in pieces]))

        return retried(attempt, self._retries)

    @method
    def stream_keys(
        self,
        engine: str,
        table: str,
        receive: Callable[[TableKeys], object],
        *,
        sample: int | None = None,
        min_version: int = 0,
    ) -> Steps[Versioned]:
        """As `keys`, in bounded memory: `receive` gets them piece by piece, and at least once.

        After the first piece a failure is not retried, since the next list could be another.
        """
        has_begun = False

        def pass_on(piece: TableKeys) -> None:
            nonlocal has_begun
            has_begun = True
            receive(piece)

        attempt = partial(
            self._list, self._keys_request(engine, table, sample, min_version), pass_on
        )
        return retried(attempt, self._retries, lambda: not has_begun)

    @method
    def stats(
        self, engine: str, table: str, *, sample: int | None = None, min_version: int = 0
    ) -> Steps[Statistics]:
        """The norms and ages of a uniform sample of the rows, by default of 10,000."""
        query = without_none(sample=sample) | self._read_options(min_version)
        target = f"{engine_path(engine, table)}/stats"
        return self._ask(Statistics, self._request("GET", target, query=query))

    def _keys_request(
        self, engine: str, table: str, sample: int | None, min_version: int
    ) -> Request:
        query = without_none(sample=sample) | self._read_options(min_version)
        target = f"{engine_path(engine, table)}/keys"
        return self._request("GET", target, query=query, long=sample is None)

    def _list(self, request: Request, receive: Callable[[TableKeys], object]) -> Steps[Versioned]:
        count, unended = 0, b""

        def read(piece: Received) -> None:
            nonlocal count, unended
            lines, _, unended = (unended + piece.body).rpartition(b"\n")
            if lines:
                parsed = self._parsed(piece, lines)
                count += len(parsed.keys)
                receive(parsed)

        whole = yield from self._attempt(request._replace(sink=read))
        # Behind a proxy that sends no length, only the count shows that the list was cut.
        if count != (expected := self._number_in(whole, "Embed-Keys")):
            raise ConnectionFailed(f"{self.url} sent {count:,} keys of {expected:,}.")
        if not count:
            receive(self._parsed(whole, b""))
        return Versioned(self._number_in(whole, "Embed-Version"))

    def _parsed(self, received: Received, lines: bytes) -> TableKeys:
        version, key_type = self._number_in(received, "Embed-Version"), received.header("embed-key")
        try:
            if key_type == "string":
                return TableKeys(version, _STRINGS.decode_lines(lines))
            digits = lines.translate(None, b'"')
            return TableKeys(version, np.fromstring(digits, _INTEGERS[key_type], sep="\n"))
        except (KeyError, ValueError) as error:
            raise self._unexpected(f"these are not keys of the type {key_type!r}") from error


def _joined(pieces: list[KeyList]) -> KeyList:
    if isinstance(pieces[0], list):
        return list(chain.from_iterable(pieces))
    return np.concatenate(pieces)
