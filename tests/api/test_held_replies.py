import asyncio
from functools import partial

import pytest

from app.api.flow.held_replies import HeldReplies


@pytest.mark.parametrize(("ready", "sent_at_once"), [(1, 0), (31, 0), (32, 32), (33, 32), (70, 64)])
def test_full_runs_go_at_once_and_the_rest_in_the_next_turn(ready, sent_at_once):
    async def two_turns():
        replies = HeldReplies()
        for _ in range(2):
            sent = []
            for number in range(ready):
                replies.hold(asyncio.get_running_loop(), partial(sent.append, number))
            assert sent == list(range(sent_at_once))
            await asyncio.sleep(0)
            assert sent == list(range(ready))

    asyncio.run(two_turns())
