"""Reading ahead changes nothing but when a piece is parsed."""

import asyncio
import threading
from contextlib import aclosing

import pytest

from app.transfer.read_ahead import read_ahead, receive_ahead
from tpu.errors import Invalid


def test_a_fault_comes_after_the_pieces_before_it():
    def pieces():
        yield from ([1], [], [2])
        raise Invalid("invalid_file", "Line 4 is short.")

    seen = []
    with pytest.raises(Invalid, match="Line 4"):
        seen.extend(read_ahead(pieces()))
    assert seen == [[1], [], [2]]


def test_it_reads_one_piece_ahead_and_closes_the_file_when_given_up():
    events, second_begun = [], threading.Event()

    def pieces():
        try:
            for number in range(10):
                if number == 1:
                    second_begun.set()
                events.append(number)
                yield [number]
        finally:
            events.append("closed")

    ahead = read_ahead(source := pieces())
    assert next(ahead) == [0]
    assert second_begun.wait(60)
    ahead.close()
    assert events == [0, 1, "closed"]
    assert next(source, None) is None


def test_a_body_is_received_one_chunk_ahead_and_no_further_once_given_up():
    async def check():
        events, second_begun = [], asyncio.Event()

        async def chunks():
            yield b"first"
            try:
                second_begun.set()
                await asyncio.Event().wait()
            finally:
                events.append("ended")

        async with aclosing(receive_ahead(chunks())) as ahead:
            assert await anext(ahead) == b"first"
            await second_begun.wait()
        assert events == ["ended"]

    asyncio.run(check())
