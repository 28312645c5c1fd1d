import threading
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.operations.support import LOOKUP, ROWS, create
from tests.support.haproxy import HAProxy
from tests.support.server import Server, wait_until


def look_up_until(stop, url):
    """Never retries."""
    with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
        while not stop.is_set():
            reply = client.post("/v1/engines/e/lookup", json=LOOKUP)
            assert reply.status_code == 200, reply.text
            assert reply.json()["features"]["t"]["values"] == [ROWS[1]]


def test_restarting_each_of_two_servers_under_load_fails_no_lookup(tmp_path):
    first, second = (Server(tmp_path / name, "--drain-seconds", 3) for name in "ab")
    stop = threading.Event()
    with first, second, HAProxy([first, second]) as balancer, ThreadPoolExecutor(8) as threads:
        create(first, "e", "host")
        create(second, "e", "device")
        callers = [threads.submit(look_up_until, stop, balancer.url) for _ in range(8)]

        def wait_for_traffic(server):
            enough = balancer.served(server) + 100
            wait_until(
                lambda: balancer.served(server) > enough or any(one.done() for one in callers),
                "lookups",
            )

        try:
            for leaving, staying in ((first, second), (second, first)):
                wait_for_traffic(leaving)
                leaving.stop()
                assert not balancer.is_up(leaving)
                wait_for_traffic(staying)
                leaving.start()
                balancer.wait_up(leaving)
                wait_for_traffic(leaving)
        finally:
            stop.set()
        for caller in callers:
            caller.result()
