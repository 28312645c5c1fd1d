from contextlib import ExitStack, closing

import pytest

from app.store.database.postgres import PostgresDatabase
from tests.suites.replicas.cluster import Cluster
from tests.support.postgres import Postgres
from tests.support.seaweed import Seaweed


def pytest_addoption(parser):
    parser.addoption("--faults", type=int, default=10, help="how many the fault test causes")
    parser.addoption("--fault-seed", type=int, default=1)


@pytest.fixture(scope="session")
def postgres():
    """Its defaults would lose writes and misread the head, unless the server overrode them."""
    hostile = {"synchronous_commit": "off", "default_transaction_isolation": "serializable"}
    with Postgres(wal_writer_delay="10s", **hostile) as running:
        yield running


@pytest.fixture(scope="session")
def seaweed():
    with Seaweed() as running:
        yield running


@pytest.fixture
def cluster(postgres, tmp_path):
    with Cluster(postgres, tmp_path) as cluster:
        yield cluster


@pytest.fixture
def bucket_cluster(postgres, seaweed, tmp_path):
    with Cluster(postgres, tmp_path, seaweed) as cluster:
        yield cluster


@pytest.fixture
def connect(cluster):
    with ExitStack() as opened:

        def connect(timeout=10, relay=None):
            url = cluster.postgres.url(cluster.schema, relay and relay.port)
            return opened.enter_context(closing(PostgresDatabase(url, timeout)))

        yield connect
