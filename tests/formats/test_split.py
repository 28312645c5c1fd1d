"""The quick way to cut text into cells, beside Python's."""

import random
import re
from itertools import pairwise

import pyarrow as pa
import pytest

from app.formats.common.arrow import split


@pytest.mark.parametrize("separator", ",\t ")
def test_it_cuts_as_a_regular_expression_does(separator):
    chance = random.Random(0)
    strings = ["".join(chance.choices("1é, \t", k=chance.randrange(9))) for _ in range(2000)]
    for some in (strings, strings[:0], ["", ""]):
        cells, starts = split(pa.array(["skipped", *some])[1:], separator)
        found = [cells[start:end].to_pylist() for start, end in pairwise(starts)]
        assert found == [re.split(f"{separator} *", text) for text in some]
