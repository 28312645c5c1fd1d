import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import wait_until
from tpu.runtime.rwlock import ReadWriteLock, StillRead


def test_a_waiting_writer_stops_new_readers_and_waits_for_old_ones():
    lock, wrote = ReadWriteLock(), threading.Event()

    def write():
        with lock.writing():
            wrote.set()

    with ThreadPoolExecutor() as threads:
        with lock.reading():
            threads.submit(write)
            wait_until(lambda: not lock.try_read() or lock.end_read(), "the writer to wait")
            assert not wrote.is_set()
        assert wrote.wait(60)
    assert lock.try_read()


def test_readers_see_no_half_write_and_a_busy_writer_does_not_starve_them():
    lock, pair, done = ReadWriteLock(), [0, 0], threading.Event()

    def write():
        while not done.is_set():
            with lock.writing():
                pair[0] += 1
                done.wait(1e-5)
                pair[1] += 1

    def read():
        seen = set()
        while len(seen) < 100:
            with lock.reading():
                seen.add(tuple(pair))
        return seen

    with ThreadPoolExecutor() as threads:
        threads.submit(write)
        try:
            seen = [reader.result() for reader in [threads.submit(read) for _ in range(3)]]
        finally:
            done.set()
    assert all(first == second for pairs in seen for first, second in pairs)


def test_a_patient_reader_follows_a_write_and_none_waits_twice_for_a_long_one():
    lock = ReadWriteLock()
    with ThreadPoolExecutor() as threads:
        with lock.writing():
            assert not lock.try_read(0.001)
            assert not lock.try_read(3600)
        with lock.writing(patience=0):
            reader = threads.submit(lock.try_read, 3600)
            wait_until(lambda: lock._waiting_readers, "the reader to wait")
        assert reader.result()
    with pytest.raises(StillRead), lock.writing(patience=0):
        pass
    lock.end_read()
    with lock.writing(patience=0):
        assert not lock.try_read()
