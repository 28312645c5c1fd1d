"""A small lookup or score, from its body to its reply, on the event loop."""

import sys
from functools import partial

from app.api.bodies.binding import bind_lookup
from app.api.bodies.decoding import decode_request
from app.api.bodies.encodings import Encoding
from app.api.bodies.requests import LookupRequest, ScoreRequest
from app.api.bodies.results import decode_found, encode_found
from app.api.flow.admission import Admission
from app.api.reads.dispatch import INLINE_BYTES, TEXT_SIZE, TEXT_WORK, Reads
from app.api.reads.scoring import Scoring
from app.api.reads.templates.serve import NOT_AT_ONCE, UNKNOWN, serve
from app.api.reads.templates.shelves import Shelves
from app.metrics import Metrics
from app.settings import Settings
from tpu.engine.catalog import Catalog

# Most changes are applied sooner than a lookup could go to a thread and come back.
_WRITER_SECONDS = 0.001


class AtOnce:
    def __init__(
        self,
        catalog: Catalog,
        settings: Settings,
        admission: Admission,
        metrics: Metrics,
        reads: Reads,
    ) -> None:
        self._catalog, self._settings, self._admission = catalog, settings, admission
        self._metrics, self._reads = metrics, reads
        self._shelves = Shelves(settings)

    def look_up(
        self, name: str, body: bytes, encoding: Encoding, reply_encoding: Encoding
    ) -> bytes | memoryview | None:
        """None if it must wait for a version, a writer or a device, or is too large."""
        catalog, shelves, binary = self._catalog, self._shelves, reply_encoding.binary
        number, room = UNKNOWN, sys.maxsize
        if self._admission.nbytes:
            room = self._admission.room_at_once() // (1 if binary else TEXT_SIZE)
        if not catalog.lock.try_read(_WRITER_SECONDS):
            return None
        try:
            if shelves.schema_version != catalog.schema_version:
                shelves.empty(catalog.schema_version)
            shelf = shelves.by_name.get((name, encoding))
            if shelf and not catalog.closed and not catalog.disowned:
                address, templates, _ = shelf
                value_work = 1 if binary else TEXT_WORK
                number, packed, keys, missing = serve(
                    body, address, len(templates), catalog.version, INLINE_BYTES, value_work, room
                )
        finally:
            catalog.lock.end_read()
        if number == NOT_AT_ONCE:
            return None
        if number == UNKNOWN:
            return self._decode_and_look_up(name, body, encoding, reply_encoding)
        reply: bytes | memoryview = packed.data
        if (dtype := templates[number].dtype) != "float32" or not binary:
            names, found = decode_found(packed.data)
            reply = encode_found(names, dtype, reply_encoding, found)
        self._metrics.count_keys(keys, missing)
        self._metrics.templated_lookups += 1
        return reply

    def score(
        self, name: str, body: bytes, encoding: Encoding, reply_encoding: Encoding
    ) -> bytes | None:
        """As `look_up`."""
        request = decode_request(ScoreRequest, body, encoding, self._settings)
        if request.min_version and not self._catalog.has_reached(request.min_version):
            return None
        scoring = Scoring(request, encoding, self._settings)
        begun = scoring.has_few_lists() and self._reads.begin(name, scoring.bind, as_text=False)
        if not (begun and begun.found and scoring.is_small):
            return None
        self._metrics.count_keys(begun.cost.keys, begun.found.missing_keys)
        return scoring.reply(begun.found, reply_encoding)

    def _decode_and_look_up(
        self, name: str, body: bytes, encoding: Encoding, reply_encoding: Encoding
    ) -> bytes | None:
        request = decode_request(LookupRequest, body, encoding, self._settings)
        if request.min_version and not self._catalog.has_reached(request.min_version):
            return None
        bind = partial(bind_lookup, request, encoding, self._settings)
        if not (begun := self._reads.begin(name, bind, as_text=not reply_encoding.binary)):
            return None
        self._shelves.learn(body, encoding, request, begun.lookup)
        if not begun.found:
            return None
        reply = encode_found(request.features, request.dtype, reply_encoding, begun.found)
        self._metrics.count_keys(begun.cost.keys, begun.found.missing_keys)
        return reply
