import pytest

from tpu.engine.rows import PIECE_BYTES

SAVED_AS = {
    "clean": '{"id": "a", "v": [0.5, -1]}\n{"id": "b", "v": [2, 0.25]}\n',
    "BOM, CRLF, blanks": '\ufeff{"id":"a","v":[ 0.5 ,-1 ]}\r\n\r\n{"v":[2,25e-2],"id":"\\u0062"}',
    "other fields": '{"key":"a","n":1,"v":[0.5,-1],"tags":["x"]}\n{"key":"b","v":[2,0.25]}\n',
    "in a string": '{"id":"a","v":"[0.5 -1.]"}\n{"id":"b","v":"[2, 0.25]"}\n',
    "Spark": '{"id":"a","v":{"type":1,"values":[0.5,-1]}}\n{"id":"b","v":[2,0.25]}\n',
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_every_way_of_saving_gives_one_table(files, text):
    assert files.read("jsonl", text).rows == {"a": [0.5, -1], "b": [2, 0.25]}


@pytest.mark.parametrize(
    ("written", "options", "keys"),
    [
        (["9007199254740993", "-1"], {}, [9007199254740993, -1]),
        ([str(2**64 - 1)], {}, [2**64 - 1]),
        (["7", '"007"'], {}, ["7", "007"]),
        (['"7"', '"2024-01-01"'], {}, ["7", "2024-01-01"]),
        (['"7"'], {}, ["7"]),
        (['"7"'], {"key": "int64"}, [7]),
    ],
)
def test_keys_are_exact(files, written, options, keys):
    text = "".join(f'{{"id": {key}, "v": [1]}}\n' for key in written)
    assert files.read("jsonl", text, **options).keys == keys


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('{"id": 2, "v": [3, 4', "invalid_file: Line 2 is not a JSON object"),
        ('{"id": 2, "v": [3]}', "invalid_file: Line 2 has a vector of length 1"),
        ('{"id": 2, "v": [3, null]}', "invalid_file: Line 2 has 'null'"),
        ('{"id": 2, "v": [3, true]}', "invalid_file: Line 2 has 'true'"),
        ('{"id": 2, "v": null}', "invalid_file: Line 2 has no list of numbers"),
        ('{"id": 2, "v": [3, NaN]}', "not_finite: Line 2 holds NaN"),
        ('{"id": 2, "v": [3, 1e999]}', "not_finite: Line 2"),
        ('{"v": [3, 4]}', "invalid_key: Line 2 has no key"),
        ('{"id": 1.5, "v": [3, 4]}', "invalid_key: Line 2 has the key '1.5'"),
        ('{"id": "\\ud800", "v": [3, 4]}', "invalid_file: Line 2"),
        pytest.param('{"v":' + "[" * 100_000, "invalid_file: Line 2", id="deep"),
    ],
)
def test_faults_name_their_line(files, line, expected):
    assert files.refusal("jsonl", '{"id": 1, "v": [1, 2]}\n' + line).startswith(expected)


def test_a_choice_lists_the_candidates(files):
    text = '{"id": 1, "title": "x", "u": [1], "v": [2]}'
    assert "`value_column` to one of 'u', 'v'" in files.refusal("jsonl", text)
    assert "`key_column` to one of 'id', 'title'" in files.refusal("jsonl", text, value_column="v")
    assert files.read("jsonl", text, key_column="title", value_column="v").rows == {"x": [2]}


def test_vectors_alone_are_a_bare_matrix(files):
    table = files.read("jsonl", '{"v": [1]}\n{"v": [2]}\n')
    assert (table.contents.key, table.contents.rows, table.rows) == ("index", 2, {0: [1], 1: [2]})


def test_short_lines_of_long_sparse_vectors_come_in_pieces(files):
    line = '{"v":{"type":0,"size":16384,"indices":[7],"values":[1.5]}}\n'
    table = files.read("jsonl", line * 500)
    assert max(piece.nbytes for piece in table.pieces) < 1.5 * PIECE_BYTES
    assert table.values[:, 7].sum() == table.values.sum() == 750


def test_a_null_at_the_start_of_the_first_vector_is_named(files):
    assert "Line 1 has 'null'" in files.refusal("jsonl", '{"id": 1, "v": [null, 1]}\n')
    assert "Line 1 has '\"n/a\"'" in files.refusal("jsonl", '{"id": 1, "v": ["n/a", 1]}\n')


@pytest.mark.parametrize("name", ["a b", 'a\\"b', "\\u00e9", "vector", ""])
def test_a_field_may_have_any_name(files, name):
    assert files.read("jsonl", f'{{"{name}": 7, "key{name}2": [1, 2]}}\n').rows == {7: [1, 2]}
