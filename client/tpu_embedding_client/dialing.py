"""Tries a name's addresses side by side, so that a silent one does not use up the whole wait.

uvloop cannot, and asyncio's own race leaves its socket open if the call is cancelled.
"""

import asyncio
import socket
from itertools import chain, zip_longest
from typing import Any

_HEAD_START_SECONDS = 0.25


async def first_to_answer(host: str, port: int) -> socket.socket:
    left = await _addresses(host, port)
    tries: set[asyncio.Task[socket.socket]] = set()
    try:
        while True:
            if left:
                tries.add(asyncio.create_task(_connected(*left.pop(0))))
            wait = _HEAD_START_SECONDS if left else None
            done, _ = await asyncio.wait(tries, timeout=wait, return_when=asyncio.FIRST_COMPLETED)
            for attempt in done:
                tries.remove(attempt)
                if not attempt.exception() or not (left or tries):
                    return attempt.result()
    finally:
        for attempt in tries:
            attempt.cancel()
            attempt.add_done_callback(_discard)


async def _addresses(host: str, port: int) -> list[tuple[int, Any]]:
    """IPv6 and IPv4 in turn, since a whole family may be silent."""
    kind = socket.SOCK_STREAM
    try:  # A number needs no thread.
        found = socket.getaddrinfo(host, port, type=kind, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=kind)
    families: dict[int, list[tuple[int, Any]]] = {}
    for family, *_, address in found:
        families.setdefault(family, []).append((family, address))
    return list(filter(None, chain(*zip_longest(*families.values()))))


async def _connected(family: int, address: Any) -> socket.socket:
    plain = socket.socket(family, socket.SOCK_STREAM)
    try:
        plain.setblocking(False)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.get_running_loop().sock_connect(plain, address)
    except BaseException:
        plain.close()
        raise
    return plain


def _discard(attempt: asyncio.Task[socket.socket]) -> None:
    if not attempt.cancelled() and not attempt.exception():
        attempt.result().close()
