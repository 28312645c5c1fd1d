"""The templates that are kept, by the name in the path and the encoding."""

import codecs
import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.api.bodies.encodings import Encoding
from app.api.bodies.requests import LookupRequest
from app.api.reads.templates.records import TEMPLATE
from app.api.reads.templates.template import Template
from app.settings import MiB, Settings
from tpu.engine.lookup import Lookup

# The kernel tries a shelf's templates in turn.
_MOST_ON_A_SHELF = 16
_MOST_BYTES, _BYTES_BESIDE_ARRAYS = 16 * MiB, 2048
# Callers whose lookups never repeat, such as those with features in random order, gain nothing.
_SHARE_OF_TIME, _BURST_SECONDS = 0.02, 5.0


class Shelf(NamedTuple):
    address: int
    templates: list[Template]
    records: NDArray[np.void]


class Shelves:
    def __init__(self, settings: Settings) -> None:
        self.by_name: dict[tuple[str, Encoding], Shelf] = {}
        self.schema_version = -1
        self._settings = settings
        self._nbytes = 0
        self._may_learn_at = 0.0

    def empty(self, schema_version: int) -> None:
        self.by_name.clear()
        self.schema_version, self._nbytes = schema_version, 0

    def learn(
        self, body: bytes, encoding: Encoding, request: LookupRequest, lookup: Lookup
    ) -> None:
        """For a lookup that was checked at `schema_version` or later."""
        began = time.monotonic()
        # The decoder takes a copy of a body to drop its mark.
        if began < self._may_learn_at or body.startswith(codecs.BOM_UTF8):
            return
        self._shelve(
            lookup.name, encoding, Template(body, encoding, request, lookup, self._settings)
        )
        pause = (time.monotonic() - began) / _SHARE_OF_TIME
        self._may_learn_at = max(self._may_learn_at, began - _BURST_SECONDS) + pause

    def _shelve(self, name: str, encoding: Encoding, template: Template) -> None:
        if self._nbytes > _MOST_BYTES:
            self.empty(self.schema_version)
        older = shelf.templates if (shelf := self.by_name.get((name, encoding))) else []
        if all(other.pieces != template.pieces for other in older):
            templates = [template, *older][:_MOST_ON_A_SHELF]
            records = np.array([each.record for each in templates], TEMPLATE)
            self.by_name[name, encoding] = Shelf(records.ctypes.data, templates, records)
            self._nbytes += template.nbytes + _BYTES_BESIDE_ARRAYS
