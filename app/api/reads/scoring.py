"""A score's way through `Reads`: as a lookup of its candidates and queries."""

from app.api.bodies.encodings import Encoding
from app.api.bodies.queries import bind_score
from app.api.bodies.requests import ScoreRequest
from app.api.bodies.results import encode_scores
from app.api.reads.dispatch import INLINE_BYTES, TEXT_WORK
from app.settings import Settings
from tpu.engine.features import Feature
from tpu.engine.lookup import Found
from tpu.engine.state import EngineState

# As a score in JSON may take.
_SCORE_BYTES = 16
# Each query's list takes Python up to some microseconds.
_MOST_LISTS_INLINE = 256


class Scoring:
    """A lookup is bound again if its engine changes while it waits. The last binding counts."""

    __slots__ = ("_encoding", "_request", "_score", "_settings")

    def __init__(self, request: ScoreRequest, encoding: Encoding, settings: Settings) -> None:
        self._request, self._encoding, self._settings = request, encoding, settings

    def bind(self, engine: EngineState) -> list[Feature]:
        self._score = bind_score(self._request, self._encoding, self._settings, engine)
        return self._score.features

    def has_few_lists(self) -> bool:
        """Whether the event loop may bind it, if its body is small."""
        sent = self._request.candidates
        if self._encoding.binary:
            return not self._encoding.holds_more(sent, _MOST_LISTS_INLINE)
        return bytes(sent).count(b"[") <= _MOST_LISTS_INLINE

    @property
    def reply_bytes(self) -> int:
        return _SCORE_BYTES * (self._score.count + len(self._score.ends))

    @property
    def is_small(self) -> bool:
        """Whether the event loop may make the reply."""
        score = self._score
        each = score.candidates.table.spec.dim + TEXT_WORK * _SCORE_BYTES
        return score.count * each <= INLINE_BYTES and len(score.ends) <= _MOST_LISTS_INLINE

    @property
    def is_long(self) -> bool:
        """Whether it is more work than any lookup. Only then may it queue behind searches."""
        score = self._score
        return 4 * score.count * score.candidates.table.spec.dim > self._settings.max_reply_bytes

    def reply(self, found: Found, encoding: Encoding) -> bytes:
        return encode_scores(self._score.finish(found), encoding)
