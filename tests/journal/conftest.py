"""These tests run on SQLite here, and on PostgreSQL in tests/suites/replicas."""

from contextlib import ExitStack, closing

import pytest

from app.store.database.sqlite import SqliteDatabase


@pytest.fixture
def connect(tmp_path):
    """Each call gives a further handle on one new database, as another server would have."""
    with ExitStack() as opened:
        yield lambda: opened.enter_context(closing(SqliteDatabase(tmp_path)))
