"""The same tests, which here are given a certificate."""

from tests.operations.test_both_ways import *  # noqa: F403
from tests.operations.test_connections import *  # noqa: F403
from tests.operations.test_stalled_readers import *  # noqa: F403
