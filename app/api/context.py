"""What every route works with: the service, and the HTTP side's own long-lived parts."""

import itertools
import re
import secrets
from collections.abc import Mapping

from app.api.auth import Guard
from app.api.flow.admission import Admission
from app.api.flow.crowd import Crowd, connections_that_fit
from app.api.flow.slow_bodies import SlowBodies
from app.api.reads.at_once import AtOnce
from app.api.reads.dispatch import Reads
from app.metrics import Metrics
from app.service import Service

_REQUEST_ID = re.compile(rb"[\w.:=/+-]{1,128}")


class Context:
    def __init__(self, service: Service, guard: Guard) -> None:
        self.service, self.guard = service, guard
        self.settings, self.catalog, self.store = service.settings, service.catalog, service.store
        settings = self.settings
        self.admission = Admission(settings.max_queued_requests, settings.max_queued_bytes)
        self.crowd = Crowd(connections_that_fit(settings.max_connections), self.admission)
        self.slow_bodies = SlowBodies(settings.body_timeout_seconds)
        self.metrics = Metrics(service, self.crowd)
        self.reads = Reads(
            self.catalog, settings, self.admission, self.metrics, self.store.writer.wake
        )
        self.at_once = AtOnce(self.catalog, settings, self.admission, self.metrics, self.reads)
        self.store.writer.on_commit = self.metrics.commit_seconds.observe
        service.watched.append(lambda: self.reads.batcher.died)
        self._id_prefix, self._numbers = secrets.token_hex(6).encode(), itertools.count(1)

    def request_id(self, headers: Mapping[bytes, bytes]) -> bytes:
        """The caller's own, if it is safe in a header and a log."""
        sent = headers.get(b"x-request-id")
        if sent and _REQUEST_ID.fullmatch(sent):
            return sent
        return b"%b-%x" % (self._id_prefix, next(self._numbers))

    def close(self) -> None:
        self.reads.close()
