"""What the store asks of its database: transactions, the chain of changes, replies and leases."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from app.store.errors import Damaged
from app.store.files.local import LocalFiles
from app.store.files.marker import MARKER
from app.store.journal import chain, replies
from app.store.journal.chain import Journal, OffTheJournal
from app.store.journal.leases import Leases, LeaseTaken
from app.store.journal.replies import Idempotency, Reply
from app.store.journal.schema import open_journal
from app.store.operations import Operations
from tests.durability.helpers import redate_replies
from tests.support.server import wait_until
from tpu.errors import Invalid, NotFound, StartupError, Unavailable


@pytest.fixture
def files(tmp_path):
    return LocalFiles(tmp_path / "snapshots")


@pytest.fixture
def database(connect, files):
    database = connect()
    open_journal(database, files)
    return database


def append(database, body, *named):
    journal = Journal(database)
    with database.locked() as sql:
        return journal.append(sql, journal.head(sql), body, *named)


def bodies(database, position=None):
    journal, found = Journal(database), []
    with database.reading() as sql:
        position, head = position or journal.floor(sql), journal.head(sql)
        while position != head:
            entries = journal.page_after(sql, position)
            found += [entry.body for entry in entries]
            position = entries[-1].position
    return found


def execute(database, statement, *parameters):
    with database.locked() as sql:
        return sql(statement, *parameters)


def test_changes_come_back_bit_for_bit_in_order(database, connect):
    written = [b"", b"\0", bytes(range(256)), b"'; ? %s \\", random.Random(0).randbytes(3 << 20)]
    assert [append(database, body).version for body in written] == [1, 2, 3, 4, 5]
    assert bodies(connect()) == written


def test_a_transaction_that_fails_leaves_no_change_no_reply_and_no_gap(database):
    journal, key = Journal(database), Idempotency("id", "request")
    with pytest.raises(ZeroDivisionError), database.locked() as sql:
        journal.append(sql, journal.head(sql), b"lost")
        key.remember(sql, Reply(200, {}))
        assert bodies(database) == []
        raise ZeroDivisionError
    with database.reading() as sql:
        assert key.recall(sql) is None
    assert append(database, b"kept").version == 1


def test_racing_writers_make_one_chain_and_honour_each_key_once(database):
    journal = Journal(database)

    def write_all(seed):
        answers = {}
        for number in random.Random(seed).sample(range(20), 20):
            key = Idempotency(str(number), "request")
            with database.locked() as sql:
                if not (reply := key.recall(sql)):
                    position = journal.append(sql, journal.head(sql), b"%d" % number)
                    key.remember(sql, reply := Reply(200, {"version": position.version}))
            answers[reply.body["version"]] = b"%d" % number
        return answers

    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(write_all, range(4)))
    assert answers == [dict(enumerate(bodies(database), 1))] * 4


def test_pages_are_bounded_in_bytes_but_never_empty(database, monkeypatch):
    monkeypatch.setattr(chain, "PAGE_BYTES", 100)
    journal = Journal(database)
    positions = [append(database, bytes(size)) for size in (1, 500, 40, 40, 40)]
    with database.reading() as sql:
        sizes = [[len(e.body) for e in journal.page_after(sql, at)] for at in positions[:2]]
    assert sizes == [[500], [40, 40]]


def test_counts_of_bytes_pass_32_bits(database):
    position = append(database, b"x", "load-1", 1 << 40)
    with database.reading() as sql:
        assert Journal(database).head(sql) == position
    assert position.total_bytes == (1 << 40) + 1


def test_truncation_moves_the_floor_and_frees_folders(database):
    journal = Journal(database)
    positions = [append(database, b"%d" % n, f"load-{n}") for n in range(1, 6)]
    assert journal.truncate(3)
    assert not journal.truncate(3)
    assert bodies(database) == [b"4", b"5"]
    with database.reading() as sql:
        assert journal.floor(sql) == positions[2]
        assert journal.named_folders(sql) == {"load-4", "load-5"}
    for collected in positions[:2]:
        with pytest.raises(OffTheJournal):
            bodies(database, collected)


@pytest.mark.parametrize("written_since", [0, 1, 3])
def test_a_fork_is_noticed(database, written_since):
    append(database, b"common")
    lost = append(database, b"lost in a failover")
    execute(database, "DELETE FROM changes WHERE version = 2")
    for _ in range(written_since):
        append(database, b"other")
    with pytest.raises(OffTheJournal):
        bodies(database, lost)


@pytest.mark.parametrize("harm", ["DELETE FROM changes", "UPDATE changes SET body = NULL"])
def test_a_hole_is_damage(database, harm):
    for body in b"a", b"b", b"c":
        append(database, body)
    execute(database, f"{harm} WHERE version = 2")
    with pytest.raises(Damaged, match="change 2"):
        bodies(database)


def test_a_key_belongs_to_one_request_for_an_hour(database):
    key, reply = Idempotency("id", "first"), Reply(201, {"version": 7, "engine": "é"})
    with database.locked() as sql:
        key.remember(sql, reply)
        assert not replies.forget_some(sql)
        assert key.recall(sql) == reply
        with pytest.raises(Invalid, match="different request"):
            Idempotency("id", "second").recall(sql)
        redate_replies(sql, lambda then: then - 3590)
        replies.forget_some(sql)
        assert key.recall(sql) == reply
        redate_replies(sql, lambda then: then - 11)
        assert Idempotency("id", "second").recall(sql) is None
        redate_replies(sql, lambda then: then - 3900)
        replies.forget_some(sql)
        assert sql("SELECT id FROM replies") == []


def test_a_key_from_a_replica_whose_clock_is_ahead_is_found(database, monkeypatch):
    key, turn_of_the_hour = Idempotency("id", "request"), 500_000 * 3600.0
    monkeypatch.setattr(replies, "time", SimpleNamespace(time=lambda: turn_of_the_hour - 1))
    with database.locked() as sql:
        key.remember(sql, Reply(200, {}), turn_of_the_hour + 1)
        assert key.recall(sql) == Reply(200, {})


def test_a_journal_opens_only_with_its_own_snapshot_store(database, connect, files, tmp_path):
    assert open_journal(connect(), files).journal_id == files.read(MARKER).decode().strip()
    other = LocalFiles(tmp_path / "other")
    other.write(MARKER, b"another journal\n")
    with pytest.raises(StartupError, match="is not the snapshot store"):
        open_journal(database, other)


def test_an_empty_database_is_refused_beside_a_used_store(connect, files):
    files.write(MARKER, b"a lost journal\n")
    with pytest.raises(StartupError, match="missing or empty"):
        open_journal(connect(), files)


def test_a_lease_has_one_holder_until_it_lapses(database, connect):
    ours, theirs = Leases(database), Leases(connect())
    with ours.holding("job"):
        execute(database, "UPDATE leases SET expires_at = ?", time.time() - 1)
        ours.renew()
        with pytest.raises(LeaseTaken), theirs.holding("job"):
            pass
        execute(database, "UPDATE leases SET expires_at = ?", time.time() - 1)
        with theirs.holding("job"), database.locked() as sql:
            theirs.check(sql, "job")
            with pytest.raises(Unavailable, match="stalled"):
                ours.check(sql, "job")
    assert execute(database, "SELECT name FROM leases") == []


def test_any_server_reports_an_operation_and_fences_a_silent_one(database, connect):
    leases, other, go_on = Leases(database), connect(), threading.Event()
    runner = Operations(database, leases, threading.Event())
    asker = Operations(other, Leases(other), threading.Event())

    def work(task):
        go_on.wait()
        with database.locked() as sql:
            leases.check(sql, task.id)
        return Reply(200, {"version": 1})

    try:
        good, silent = runner.start(work), runner.start(work)
        assert asker.describe(silent)["state"] == "running"
        execute(database, "UPDATE leases SET expires_at = 0 WHERE name = ?", silent)
        assert asker.describe(silent)["error"]["code"] == "interrupted"
    finally:
        go_on.set()
        runner.join()
    wait_until(lambda: asker.describe(good)["result"] == {"version": 1}, "the operation")
    assert asker.describe(silent)["state"] == "failed"
    with pytest.raises(NotFound):
        asker.describe("a\0'")
