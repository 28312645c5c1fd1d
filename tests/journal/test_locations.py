"""Flags for replicas that are refused before anything is contacted."""

import socket
import sys

import pytest

from app import locations
from app.settings import Settings
from app.store.errors import Away
from tpu.errors import StartupError

URL = "postgresql://embed:hunter2@127.0.0.1/embed"


def refusal(opener, **flags):
    with pytest.raises(StartupError) as raised:
        opener(Settings(**flags))
    assert "hunter" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "mysql://embed:hunter2@127.0.0.1/embed",
        "postgresql://embed:hunter%zz@127.0.0.1/embed",
        "postgresql://embed:x@hunter@127.0.0.1/embed",
        "postgresql://embed:hunter/2@127.0.0.1/embed",
        "postgresql://embed:12/hunter@127.0.0.1/embed",
        "postgresql://embed:hunter2@[::1/embed",
        f"{URL}?no_such_option=1",
    ],
)
def test_a_bad_url_is_never_quoted(tmp_path, url):
    message = refusal(locations.open_database, data_dir=tmp_path, journal=url, snapshots="shared")
    assert "postgresql://user" in message


@pytest.mark.parametrize(
    "url", ["ftp://bucket/x", "s3://", "s3://key:hunter2@bucket/x", "s3:/bucket/x", "GS:bucket"]
)
def test_a_bad_bucket_is_never_quoted(url):
    assert "--snapshots takes" in refusal(locations.open_files, snapshots=url)
    assert "--import-root takes" in refusal(locations.open_import_root, import_root=url)


@pytest.fixture
def endpoint(monkeypatch):
    """With keys, so that no identity is asked for, and a port of our own that takes no call."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
        for name in ("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            monkeypatch.setenv(name, url)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
            monkeypatch.setenv(name, "any")
        monkeypatch.setenv("AWS_SESSION_TOKEN", "")
        yield url


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AWS_ENDPOINT", "127.0.0.1:1"),
        ("AWS_ENDPOINT", ""),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1 "),
        ("AWS_ACCESS_KEY_ID", "hunter2\n"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2\r\n"),
        ("AWS_SESSION_TOKEN", "\N{LEFT DOUBLE QUOTATION MARK}hunter2"),
    ],
)
def test_a_malformed_s3_setting_is_named_and_never_quoted(endpoint, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert f"{name} must be" in refusal(locations.open_files, snapshots="s3://bucket/x")
    assert f"{name} must be" in refusal(locations.open_import_root, import_root="s3://bucket/x")


def test_an_endpoint_that_no_request_can_hold_is_an_ordinary_error(endpoint, monkeypatch):
    for name in ("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(name, f"{endpoint}>")
    with pytest.raises(Away, match="Check its endpoint"):
        locations.open_files(Settings(snapshots="s3://bucket/x")).names()


def test_replicas_need_a_snapshot_store(tmp_path):
    assert "needs --snapshots" in refusal(locations.open_database, data_dir=tmp_path, journal=URL)


def test_replicas_need_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "app.store.database.postgres", raising=False)
    message = refusal(locations.open_database, data_dir=tmp_path, journal=URL, snapshots="shared")
    assert "tpu-embedding-server[postgres]" in message


def test_an_embedded_journal_is_not_ignored(tmp_path):
    with locations.open_database(Settings(data_dir=tmp_path)) as database, database.locked():
        pass
    message = refusal(locations.open_database, data_dir=tmp_path, journal=URL, snapshots="shared")
    assert "tpu-embed migrate" in message
