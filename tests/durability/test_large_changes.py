"""A large change is encoded and stored in another way than a small one."""

import msgspec
import numpy as np
import pytest

from app.store.encoding.records import encode_change
from app.store.journal.replies import Reply
from app.store.writing.plan import Plan, Write
from tests.durability.embedded import embedded
from tpu.engine.changes import TableWrite, WriteRows
from tpu.engine.keys import Keys
from tpu.engine.rows import Rows


@pytest.mark.parametrize("count", [3000, 80_000])
def test_it_is_plain_messagepack_and_replays_bit_for_bit(tmp_path, node, count):
    def write(first, rows, deleted=0):
        values = np.random.default_rng(rows).random((rows, 64), np.float32)
        pieces = [Rows(Keys(np.arange(first, first + rows)), values)]
        return TableWrite(Keys(np.arange(deleted)), pieces, steps=0, time=1 + first)

    changes = [
        WriteRows("e", {"a": write(0, count), "b": write(0, 1), "c": write(0, 2500)}),
        WriteRows("e", {"a": write(count, 2100, deleted=count - 5)}),
    ]
    with embedded(tmp_path, node) as one:
        one.create("e", **{name: {"dim": 64} for name in "abc"})
        for change in changes:
            body = bytes(encode_change(change))
            assert msgspec.msgpack.encode(msgspec.msgpack.decode(body)) == body
            plan = Plan(change, lambda _: Reply(200, {}))
            one.store.writer.submit(Write(lambda plan=plan: plan)).result()
        before = one.contents()
        assert [len(rows) for _, _, rows in before[1].values()] == [2105, 1, 2500]
    with embedded(tmp_path, node) as recovered:
        assert recovered.contents() == before
