"""Decides when collected changes give their space back, and leave the database's log.

Scrubbing rewrites the whole journal, while new changes reuse that space for nothing. So it waits
for a pause in the writes, but not so long that a deleted row outlives its three intervals.
"""

import math
import time

from app.store.database.interface import Database

_MOST_RETRY_SECONDS = 60.0


class Scrubber:
    def __init__(self, database: Database, snapshot_interval: float) -> None:
        self._database = database
        self._most_wait = snapshot_interval / 4
        # The last process may have ended between deleting changes and scrubbing them.
        self._deadline = self._retry_at = -math.inf
        self._version_seen: int | None = None

    def note_deletion(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + self._most_wait)

    def scrub_if_due(self, version: int) -> None:
        """The same version in two calls is a pause."""
        paused, self._version_seen = version == self._version_seen, version
        now, is_owed = time.monotonic(), self._deadline < math.inf
        if is_owed and now >= self._retry_at and (paused or now >= self._deadline):
            # An attempt that fails may have held writes up for seconds.
            self._retry_at = now + min(self._most_wait, _MOST_RETRY_SECONDS)
            self._database.scrub()
            self._deadline, self._retry_at = math.inf, -math.inf
