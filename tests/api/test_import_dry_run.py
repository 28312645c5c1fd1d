"""A dry run's word on memory, held against the real import on a small server."""

import numpy as np
import pytest

from tests.api.files import npy, parquet
from tests.api.support import refused
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("small") / "data", "--memory-limit", "32MiB") as small:
        yield small


def keyed(keys):
    return parquet(key=np.array(keys), v=list(np.zeros((len(keys), 256), np.float32)))


def test_an_index_table_needs_no_room_for_keys(plain):
    t, content = plain.engine(), npy(np.zeros((2_000_000, 1), np.float32))
    for dry_run in (True, False):
        reply = t.load(content, "npy", placement="host", dry_run=dry_run)
        assert (reply["rows"], reply["warnings"]) == (2_000_000, [])


def test_an_upsert_that_evicts_needs_no_more_slots(plain):
    t = plain.create(t={"dim": 256, "max_rows": 24_000, "when_full": "evict"})
    t.load(keyed(range(24_000)), "parquet")
    content = keyed(range(24_000, 28_000))
    for dry_run in (True, False):
        assert not t.load(content, "parquet", mode="upsert", dry_run=dry_run)["warnings"]


def test_an_upsert_holds_repeated_keys_until_it_commits(plain):
    t = plain.create(t={"dim": 256})
    t.load(keyed([0]), "parquet")
    content = keyed(np.arange(50_000) % 10_000)
    warnings = t.load(content, "parquet", mode="upsert", dry_run=True)["warnings"]
    assert "would not fit" in warnings[0]
    with refused(507):
        t.load(content, "parquet", mode="upsert")


def warns_just_when_refused(t, content, format, **options):
    """Gives whether the import fitted."""
    warnings = t.load(content, format, dry_run=True, **options)["warnings"]
    if not any("would not fit" in warning for warning in warnings):
        return bool(t.load(content, format, **options))
    with refused(507):
        t.load(content, format, **options)
    return False


@pytest.mark.parametrize("key", ["int64", "index"])
def test_a_device_rounds_a_table_up_and_copies_it_to_grow(plain, key):
    fitted = []
    for rows in (16_000, 17_000, 25_000):
        t = plain.engine()
        content = keyed(range(rows))
        fitted.append(warns_just_when_refused(t, content, "parquet", key=key, placement="device"))
        plain.clean_up()
    assert set(fitted) == {True, False}


def test_an_upsert_needs_room_for_its_keys_text(plain):
    fitted = []
    for rows in (100, 2_000):
        t = plain.create(t={"dim": 1, "key": "string"})
        t.load("".join(f"a{key:01000},1\n" for key in range(19_000)), "csv")
        content = "".join(f"b{key:01000},1\n" for key in range(rows))
        fitted.append(warns_just_when_refused(t, content, "csv", mode="upsert"))
        plain.clean_up()
    assert fitted == [True, False]
