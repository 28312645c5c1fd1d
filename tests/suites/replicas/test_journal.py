"""The journal's own suite on PostgreSQL, and what only a database across a network can suffer."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from app.store.errors import Away
from app.store.files.local import LocalFiles
from app.store.journal.schema import open_journal
from tests.journal.test_journal import *  # noqa: F403
from tests.journal.test_journal import append, bodies, execute
from tests.suites.replicas.cluster import COMMITS_CHANGE
from tests.support.relay import Relay, lose_reply, lose_request
from tests.support.server import wait_until
from tpu.errors import StartupError, Unavailable


@pytest.fixture
def relay(postgres):
    with Relay(postgres.port) as relay:
        yield relay


def listening(database):
    connected = threading.Event()
    database.listen(connected.set)
    assert connected.wait(60)
    return database


def eventually(work):
    def attempt():
        try:
            return [work()]
        except Away:
            return None

    return wait_until(attempt, "the journal")[0]


def test_commits_are_durable_whatever_the_database_prefers(database, postgres):
    assert execute(database, "SHOW synchronous_commit") == [("on",)]
    append(database, b"acknowledged")
    postgres.crash()
    postgres.start()
    assert bodies(database) == [b"acknowledged"]


def test_changes_are_stored_uncompressed(database):
    append(database, bytes(100_000))
    assert execute(database, "SELECT MAX(pg_column_size(body)) FROM changes") == [(100_000,)]


def test_many_make_one_journal_at_once(connect, files):
    with ThreadPoolExecutor(6) as threads:
        identities = threads.map(
            lambda one: open_journal(one, files), [connect() for _ in range(6)]
        )
        assert len(set(identities)) == 1


def test_a_second_empty_store_is_refused(database, tmp_path):
    with pytest.raises(StartupError, match="is not the snapshot store"):
        open_journal(database, LocalFiles(tmp_path / "its-own"))


def test_a_commit_wakes_the_others(database, connect):
    woken = threading.Semaphore(0)
    connect().listen(woken.release)
    assert woken.acquire(timeout=60), "on connecting, for whatever it may have missed"
    append(database, b"news")
    assert woken.acquire(timeout=60)


def test_idle_connections_that_were_cut_fail_nobody(database, connect, relay):
    ours = connect(relay=relay)
    with ours.locked():
        bodies(ours)
    relay.cut()
    assert append(ours, b"a").version == 1
    relay.cut()
    assert bodies(ours) == [b"a"]


def test_a_connection_cut_while_it_is_made_is_a_passing_fault(database, connect, relay):
    ours = listening(connect(relay=relay))
    relay.on_next(b"SET lock_timeout", lose_request)
    with pytest.raises(Away):
        append(ours, b"refused")
    assert eventually(lambda: append(ours, b"retried")).version == 1
    assert bodies(database) == [b"retried"]


@pytest.mark.parametrize(("fault", "kept"), [(lose_request, []), (lose_reply, [b"unsure"])])
def test_a_commit_without_an_answer_is_a_passing_fault(database, connect, relay, fault, kept):
    relay.on_next(COMMITS_CHANGE, fault)
    with pytest.raises(Away):
        append(connect(relay=relay), b"unsure")
    assert bodies(database) == kept


def test_a_transaction_whose_statement_failed_is_never_reported_committed(database):
    with pytest.raises(Unavailable), database.locked() as sql, suppress(psycopg.DataError):
        sql("DELETE FROM changes")
        sql("SELECT 1 / 0")
    assert append(database, b"next").version == 1


def test_a_busy_holder_keeps_the_lock_while_others_give_up(database, connect):
    with connect(timeout=2).locked() as sql:
        with pytest.raises(Away, match="Another write"):
            append(connect(timeout=1.5), b"too impatient")
        sql("UPDATE changes SET folder = 'still ours'")
    assert execute(database, "SELECT folder FROM changes") == [("still ours",)]


def test_a_holder_that_has_failed_its_probes_loses_the_lock(database, connect):
    sick = connect(timeout=1)
    sick.is_healthy = lambda: False
    with pytest.raises(Away), sick.locked():
        assert append(database, b"taken over").version == 1


def test_a_holder_frozen_in_mid_statement_loses_the_lock(database, connect, relay):
    frozen, thaw = threading.Event(), threading.Event()
    relay.on_next(b"the middle", lambda link: (frozen.set(), thaw.wait()))
    with ThreadPoolExecutor() as threads:
        try:
            stuck = threads.submit(append, connect(60, relay), bytes(1 << 20) + 9 * b"the middle")
            assert frozen.wait(60)
            other = connect(timeout=1)
            assert eventually(lambda: append(other, b"taken over")).version == 1
        finally:
            thaw.set()
        assert isinstance(stuck.exception(), Away)
    assert bodies(database) == [b"taken over"]


def test_a_silent_database_is_waited_for_once(database, connect, relay):
    ours = listening(connect(timeout=1, relay=relay))
    eventually(lambda: append(ours, b"before"))
    relay.flowing.clear()
    with pytest.raises(Away):
        append(ours, b"unheard")
    began = time.monotonic()
    for _ in range(1000):
        with pytest.raises(Away):
            append(ours, b"refused")
        assert time.monotonic() - began < 100, "each is waiting for the timeout"
    relay.flowing.set()
    eventually(lambda: append(ours, b"after"))
    assert bodies(database) == [b"before", b"after"]
