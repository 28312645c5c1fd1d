"""Both Python clients over TLS."""

import ssl

import numpy as np
import pytest
from tpu_embedding_client import ConnectionFailed

from tests.client.conftest import connect, pauses  # noqa: F401
from tests.operations.sockets import SocketServer


@pytest.fixture(scope="module")
def url(tmp_path_factory, certificate):
    with SocketServer(tmp_path_factory.mktemp("client"), certificate) as server:
        yield server.url


def test_files_and_rows_of_many_records(connect, url, certificate, tmp_path):  # noqa: F811
    client = connect(url, verify=ssl.create_default_context(cafile=certificate), retries=0)
    rows = np.random.default_rng(0).random((40_000, 64), np.float32)
    np.save(tmp_path / "in.npy", rows)
    client.import_table("tls", "t", tmp_path / "in.npy", mode="replace", placement="host")
    client.upsert("tls", "t", np.arange(len(rows)), -rows)
    client.export_table("tls", "t", tmp_path / "out.npy")
    assert (np.load(tmp_path / "out.npy") == -rows).all()
    assert (client.lookup("tls", "t", np.arange(len(rows))) == -rows).all()


def test_an_unknown_authority_or_another_name_is_refused(connect, url, certificate):  # noqa: F811
    trusting = ssl.create_default_context(cafile=certificate)
    trusting.hostname_checks_common_name = False
    for address, verify in ((url, True), (url.replace("127.0.0.1", "localhost"), trusting)):
        with pytest.raises(ConnectionFailed, match="CERTIFICATE_VERIFY_FAILED"):
            connect(address, verify=verify, retries=0).node()
    assert connect(url, verify=False).ready()
