"""An operation's success is recorded in its commit, which comes before its change is applied."""

import pytest

from app.store.journal.replies import Reply
from tests.durability.embedded import embedded
from tests.support.server import wait_until

WORK = {
    "import": lambda store, task: store.import_csv("new", "t", "2,2\n", None, task),
    "restore": lambda store, task: store.restore("new", "old", 1, task),
}


@pytest.mark.parametrize("kind", WORK)
def test_work_is_running_until_its_rows_can_be_read(tmp_path, node, kind):
    with embedded(tmp_path, node) as store:
        store.import_csv("old", "t", "1,1\n", None)
        operations = store.store.operations

        def work(task):
            WORK[kind](store, task)
            return Reply(200, {})

        def committed_version():
            with store.store.database.reading() as sql:
                return store.store.journal.head(sql).version

        # A slow reader holds the change between its commit and its application.
        with store.catalog.lock.reading():
            started = operations.start(work)
            wait_until(lambda: committed_version() == 2, "the commit")
            assert store.catalog.find("new") is None
            assert operations.describe(started)["state"] == "running"

        wait_until(lambda: operations.describe(started)["state"] == "succeeded", "success")
        assert store.catalog.find("new").tables["t"].index.count == 1
