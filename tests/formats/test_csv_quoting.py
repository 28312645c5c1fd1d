"""Quotes, spaces and row widths, which decide the library that cuts a block into cells."""

import csv
import io
import random

import numpy as np
import pytest

from tests.formats.support import random_floats
from tpu.engine.spec import MAX_DIM


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL])
@pytest.mark.parametrize("letters", ["aé", 'a",;\t', 'a" ,', 'a"\n ', "a\ufeff"])
def test_quoted_keys_come_back_as_written(files, tiny_blocks, separator, quoting, letters):
    chance, text = random.Random(0), io.StringIO()
    keys = ["".join(chance.choices(letters, k=chance.randint(1, 6))) for _ in range(60)]
    rows = [["key", "x", "y"], *([key, at, 0.5] for at, key in enumerate(keys))]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(rows)
    table = files.read("csv", text.getvalue())
    assert (table.keys, table.values[:, 0].tolist()) == (keys, list(range(60)))
    assert not table.contents.warnings
    line = text.getvalue().count("\n") + 1
    assert f"Line {line} has 1 cells" in files.refusal("csv", text.getvalue() + '"last"\n')


def test_spaces_outside_quotes_are_dropped_and_those_inside_kept(files, tiny_blocks):
    text = ' " a, ""b"" ,\n c " , 1, "2" \n' * 20
    table = files.read("csv", text)
    assert (table.keys, table.contents.warnings) == ([' a, "b" ,\n c '] * 20, [])


def test_a_quote_inside_a_bare_cell_is_a_letter(files):
    assert files.read("csv", '5" disk,1,2\n"a",3,4\n').keys == ['5" disk', "a"]


def test_a_key_may_start_with_a_zero_width_space_in_any_block(files, tiny_blocks):
    assert files.read("csv", "a,1\n" + '\ufeffb,"2"\n' * 30).keys == ["a", *["\ufeffb"] * 30]


@pytest.mark.parametrize(
    "row", ['"Weird Al" Yankovic,1,2', '"c" "d",1,2', 'c,"1"5,2', '"c,1,2', '",1,2']
)
@pytest.mark.parametrize("rows_below", [0, 30])
def test_a_stray_quote_is_refused(files, tiny_blocks, row, rows_below):
    text = '"a",1,2\n\n' * 20 + f"{row}\n" + "b,3,4\n" * rows_below
    assert "Line 41 opens a double quote" in files.refusal("csv", text)


def test_an_open_quote_does_not_take_the_rest_of_the_file_into_memory(files, monkeypatch):
    monkeypatch.setattr("app.formats.common.text.BLOCK_BYTES", 100)
    monkeypatch.setattr("app.formats.csv.records.MAX_LINE_BYTES", 500)
    text = 'a,1\n"b,2\n' + "c,3\n" * 1000 + 'd",4\n'
    assert "Line 2 opens a double quote" in files.refusal("csv", text)


def test_a_cell_past_the_csv_modules_limit_is_refused(files):
    text = '"' + "x" * ((4 << 20) - 9) + "\n" + "x" * ((5 << 20) - 9) + '",1\n'
    assert "Line 1 opens a double quote" in files.refusal("csv", text)


@pytest.mark.parametrize("row", ['"a",{}\n', 'a,"[{}]"\n'])
def test_the_widest_table_may_have_quotes(files, row):
    values = random_floats(1, MAX_DIM)
    table = files.read("csv", row.format(",".join(map(str, values[0]))))
    np.testing.assert_array_equal(table.values, values)
