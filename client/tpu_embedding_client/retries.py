"""Which failures are tried again, and after what pause."""

import random
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import TypeVar

from .errors import ConnectionFailed, Refused
from .steps import Sleep, Steps

Reply = TypeVar("Reply")

_RETRIED_STATUSES = {408, 429, 500, 502, 503, 504}
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 10.0
_LONGEST_RETRY_AFTER_SECONDS = 60.0
# Not the global generator: a caller's seed would align the workers' pauses.
_jitter = random.SystemRandom().uniform


def retried(
    attempt: Callable[[], Steps[Reply]], retries: int, may_repeat: Callable[[], bool] = lambda: True
) -> Steps[Reply]:
    pause = _FIRST_PAUSE_SECONDS
    for _ in range(retries):
        try:
            return (yield from attempt())
        except (ConnectionFailed, Refused) as error:
            asked = _pause_asked(error)
            if asked is None or not may_repeat():
                raise
        # The jitter comes on top, or all who were refused together would return together.
        yield Sleep(asked + pause * _jitter(0.5, 1.0))
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
    return (yield from attempt())


def seconds_until(retry_after: str) -> float | None:
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def _pause_asked(error: ConnectionFailed | Refused) -> float | None:
    """`None` if the fault will not pass soon."""
    if isinstance(error, ConnectionFailed):
        return 0.0
    asked = error.retry_after_seconds or 0.0
    may_pass = error.status in _RETRIED_STATUSES and asked <= _LONGEST_RETRY_AFTER_SECONDS
    return asked if may_pass else None
