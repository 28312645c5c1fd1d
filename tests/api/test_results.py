"""Replies of many short lists."""

import json
import tracemalloc

import numpy as np

from app.api.bodies.encodings import JSON
from app.api.bodies.results import encode_hits, encode_scores
from tpu.engine.features import NONE_MISSING
from tpu.engine.keys import Keys
from tpu.engine.score import Scores
from tpu.engine.search import Hits


def scores_and_peak_bytes(encode, *arguments):
    tracemalloc.start()
    try:
        reply, peak = encode(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return json.loads(reply)["scores"], peak


def test_json_scores_take_little_memory_for_each_query():
    values, ends = np.arange(140_000, dtype=np.float32), np.arange(7, 140_001, 7)
    scores = Scores("e", 1, values, ends, NONE_MISSING)
    lists, peak = scores_and_peak_bytes(encode_scores, scores, JSON)
    assert lists == values.reshape(-1, 7).tolist()
    assert peak < 500 * len(ends)


def test_json_hits_take_little_memory_for_each_query():
    keys, scores = [Keys(np.array([7]))] * 5000, [np.ones(1, np.float32)] * 5000
    hits = Hits("e", 1, "int64", keys, scores, NONE_MISSING)
    lists, peak = scores_and_peak_bytes(encode_hits, hits, False, JSON)
    assert lists == [[1]] * 5000
    assert peak < 500 * len(keys)
