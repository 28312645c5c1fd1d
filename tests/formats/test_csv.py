import numpy as np
import pandas as pd
import pytest

from tests.formats.support import random_floats

CLEAN = {"a": [0.5, -1.0], "b": [2.0, 0.25]}
SAVED_AS = {
    "no header": "a,0.5,-1\nb,2,0.25\n",
    "header": "key,x,y\na,0.5,-1\nb,2,0.25",
    "BOM and CRLF": "\ufeffa,0.5,-1\r\nb,2,0.25\r\n",
    "CR alone": "a,0.5,-1\rb,2,0.25\r",
    "blank rows": "\nkey,x,y\n\na,0.5,-1\n,,\n  \nb,2,0.25\n\n",
    "title": "My vectors\n\nkey,x,y\na,0.5,-1\nb,2,0.25\n",
    "padded title": "My vectors,,\n,,\na,0.5,-1\nb,2,0.25\n",
    "title with a number": "Exported,2024\nkey,x,y\na,0.5,-1\nb,2,0.25\n",
    "Excel's separator line": "sep=;\nkey;x;y\na;0.5;-1\nb;2;0.25\n",
    "tabs": "a\t0.5\t-1\nb\t2\t0.25\n",
    "decimal commas": "a;0,5;-1,0\nb;2;2,5E-1\n",
    "all quoted": '"key","x","y"\n"a","0.5","-1"\n"b","2","0.25"\n',
    "trailing separators": "key,x,y,\na,0.5,-1,\nb,2,0.25,,\n",
    "spaces": 'key, x, y \n a , 0.5, "-1" \nb, +2, .25 \n',
    "typeset minus": "a,0.5,\N{MINUS SIGN}1\nb,2,0.25\n",
    "empty margin": ",key,x,y\n,a,0.5,-1\n,b,2,0.25\n",
    "pandas, keys as index": ",0,1\na,0.5,-1\nb,2,0.25\n",
    "pandas, named index": "word,0,1\na,0.5,-1\nb,2,0.25\n",
    "pandas, counting index": ",title,x,y\n0,a,0.5,-1\n1,b,2,0.25\n",
    "pandas, saved twice": ",Unnamed: 0,key,0,1\n0,0,a,0.5,-1\n1,1,b,2,0.25\n",
    "pandas, no names": "0,1,2\na,0.5,-1\nb,2,0.25\n",
    "key last": "x,y,key\n0.5,-1,a\n2,0.25,b\n",
    "a column of notes": "id,note,x,y\na,Toy Story,0.5,-1\nb,Heat,2,0.25\n",
    "R": '"V1","V2"\n"a",0.5,-1\n"b",2,0.25\n',
    "JSON list": 'key,embedding\na,"[0.5, -1]"\nb,"[2,0.25]"\n',
    "NumPy print": 'a,"[ 0.5\n -1.  ]"\nb,[2.   0.25]\n',
    "list of NumPy scalars": 'a,"[np.float32(0.5), np.float32(-1.0)]"\nb,"[2,0.25]"\n',
    "PostgreSQL array": 'a,"{0.5,-1}"\nb,"{2,0.25}"\n',
    "bare list": "a\t0.5,-1\nb\t2,0.25\n",
    "list first, with other columns": 'v,key,note\n"[0.5,-1]",a,"x, y"\n"[2,0.25]",b,\n',
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_every_way_of_saving_gives_one_table(files, text):
    assert files.read("csv", text).rows == CLEAN


@pytest.mark.parametrize(
    ("keys", "key_type"),
    [
        ([0, -5, 2**63 - 1], "int64"),
        ([1, 2**64 - 1], "uint64"),
        (["-1", str(2**63)], "string"),
        (["1", str(2**64)], "string"),
        *(
            (["7", odd], "string")
            for odd in ["007", "NA", "null", "1e5", "+1", "-0", "0x10", "nan"]
        ),
    ],
)
def test_keys_are_integers_only_when_all_are_plainly_written(files, keys, key_type):
    table = files.read("csv", "".join(f"{key},0.5\n" for key in keys))
    assert (table.contents.key, table.keys) == (key_type, keys)


@pytest.mark.parametrize("first", ["a,1,2", "a,0,1", "0,1,2", "word,1,2"])
def test_a_first_row_of_small_integers_is_not_a_header(files, first):
    assert len(files.read("csv", f"{first}\n1,3,4\n").keys) == 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,1,2\n\nb,3\n", "invalid_file: Line 3 has 2 cells"),
        ("a,1,2\nb,3,4,5\n", "invalid_file: Line 2 has 4 cells"),
        ("key,x,y\na,0,5,0,25\n", "invalid_file: Line 2 has 5 cells"),
        ("a,1,2\nb,,4\n", "invalid_file: Line 2 has nothing where number 1"),
        ("a,1,oops\nb,3,4\n", "invalid_file: Line 1 has 'oops'"),
        ("a,NA,NA\nb,3,4\n", "invalid_file: Line 1 has 'NA'"),
        ("a,0.5,(1.25)\n", "invalid_file: Line 1 has '(1.25)'"),
        ("a;0,5;1.234,5\n", "ambiguous_file: The numbers hold both"),
        ("a,1,,2\nb,3,,4\n", "invalid_file: Line 1 has nothing where number 2"),
        ("a,1,2\n,3,4\n", "invalid_key: Line 2 has no key"),
        ('"x\ny",1,2\nb,nan,4\n', "not_finite: Line 3 holds nan"),
        ("a,1,2\nb,1e39,4\n", "not_finite: Line 2 holds 1e+39"),
        ('a,"[1,2]"\nb,"[3,4', "invalid_file: Line 2 opens a double quote"),
        ("a,[1 2]\nb,[3 4", "invalid_file: Line 2 has a vector with only one of its brackets"),
        ("a,[1 2 ... 8 9]\n", "invalid_file: Line 1 has a vector that was printed with '...'"),
        ('a,"(3,[0,2],[4.0,5.0])"\n', "invalid_file: Line 1 has a sparse Spark vector"),
        ('a,"[1,2]"\nb,"[3]"\n', "invalid_file: Line 2 has a vector of length 1"),
        ('"a\t1\nb"\t2\nc\t3\n', "ambiguous_file: Line 1 opens a double quote"),
        ("a;1,5;2\nb;1.234;4\n", "ambiguous_file: The numbers hold both commas and points"),
        ("0.5,1.5\n2.5,3.5\n", "ambiguous_file: Line 1 starts with '0.5'"),
        ("film,0,1\na,0.5,1.5\n", "ambiguous_file: Line 1 counts up"),
        (",sku,x\n0,17,0.5\n", "ambiguous_file: From line 2 on"),
        (
            "key,u,v\na,[1 2],[3 4]\n",
            "ambiguous_file: The file has more than one column of vectors",
        ),
        ("a 1 2\nb 3 4\n", "invalid_file: Line 2, like those before it"),
        pytest.param("a" + ",1" * 50_000, "invalid_file: The file's rows have 50000", id="wide"),
        ("key,x,y\n", "invalid_file: The file holds no rows"),
    ],
)
def test_faults_name_their_line(files, text, expected):
    assert files.refusal("csv", text).startswith(expected)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("0.5,1.5\n2.5,3.5\n", {"key": "index"}, {0: [0.5, 1.5], 1: [2.5, 3.5]}),
        ("0.5,1.5\n2.5,3.5\n", {"key": "string"}, {"0.5": [1.5], "2.5": [3.5]}),
        ("film,0,1\na,0.5,1.5\n", {"key_column": "film"}, {"a": [0.5, 1.5]}),
        (",sku,x\n0,17,0.5\n", {"key_column": "sku"}, {17: [0.5]}),
        (",sku,x\n0,17,0.5\n", {"key_column": "#1"}, {0: [17, 0.5]}),
        ("key,u,v\na,[1 2],[3 4]\n", {"value_column": "v"}, {"a": [3, 4]}),
        ("u,v,id\n[1 2],[3 4],7\n", {"value_column": "v", "key_column": "id"}, {7: [3, 4]}),
        ("[1 2],7\n", {"key_column": "#2"}, {7: [1, 2]}),
        ("t,v\n[1],[3 4]\ncat,[5 6]\n", {"value_column": "v"}, {"[1]": [3, 4], "cat": [5, 6]}),
        ("v,id\n[1 2],7\n", {}, {7: [1, 2]}),
        ("u,v\n[1 2],[3 4]\n", {"value_column": "v", "key": "index"}, {0: [3, 4]}),
        ("0.5,1.5,a\n", {"key_column": "#3"}, {"a": [0.5, 1.5]}),
    ],
)
def test_each_remedy_works(files, text, options, expected):
    assert files.read("csv", text, **options).rows == expected


@pytest.mark.parametrize("keys", [["a", "b", "c"], [500, 507, 514]])
@pytest.mark.parametrize("as_lists", [False, True])
def test_a_pandas_index_without_a_header_is_not_taken_for_the_keys(files, keys, as_lists):
    rows = [[0.5, 0.25], [1.5, 0.75], [2.5, 1.25]]
    cells = [[key, row] if as_lists else [key, *row] for key, row in zip(keys, rows, strict=True)]
    text = pd.DataFrame(cells).to_csv(header=False)
    assert "Set `key_column` to one of '#1', '#2'" in files.refusal("csv", text)
    assert files.read("csv", text, key_column="#2").rows == dict(zip(keys, rows, strict=True))


@pytest.mark.parametrize(
    ("seconds", "options"),
    [
        ([0.5, 1.5, 2.5], {}),
        ([1, 1, 0], {}),
        ([0, 1, 2], {}),
        ([5, 7, 9], {"dim": 2}),
        ([5, 7, 9], {"key_column": "#1"}),
    ],
)
def test_keys_that_count_from_zero_are_keys(files, seconds, options):
    text = "".join(f"{key},{second},0.5\n" for key, second in enumerate(seconds))
    expected = {key: [second, 0.5] for key, second in enumerate(seconds)}
    assert files.read("csv", text, **options).rows == expected


def test_a_line_with_a_vector_is_no_header(files):
    assert files.read("csv", "0,a,[1 2]\n1,b,[3 4]\n").rows == {0: [1, 2], 1: [3, 4]}


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("header", ["word,0,1", "key,x,y"])
def test_files_joined_with_their_headers_are_refused(files, header, mark):
    text = f"{mark}{header}\na,0.5,1\n{mark}{header}\nb,1.5,1\n"
    assert "Line 3 repeats the header" in files.refusal("csv", text)


def test_a_key_may_be_the_name_of_its_column(files):
    assert files.read("csv", "word,0,1\nword,0.5,1\nsword,0,1\n").keys == ["word", "sword"]


def test_what_is_dropped_is_reported(files):
    table = files.read("csv", 'Title\nkey,x\na ,1\n" b",2\n')
    assert table.keys == ["a", " b"]
    assert [warning[:6] for warning in table.contents.warnings] == ["Line 1", "Line 3"]


@pytest.mark.parametrize("cells", [[["a"], [], ["b"]], ["found", "missing", "lost"]])
def test_a_column_of_words_may_hold_one_that_reads_as_a_gap(files, cells):
    frame = pd.DataFrame({"id": [5, 9, 7], "tags": cells, "x": [0.5, 1.5, 2.5]})
    table = files.read("csv", frame.to_csv(index=False))
    assert (table.keys, table.values.tolist()) == ([5, 9, 7], [[0.5], [1.5], [2.5]])
    assert table.contents.warnings == ["These columns were ignored: 'tags'."]


def test_the_name_of_an_index_under_two_levels_of_column_names_is_no_row(files):
    frame = pd.DataFrame({"word": ["a", "b", "b"], "x": [0.5, 1, 2], "y": [2.5, 3, 4]})
    table = files.read("csv", frame.groupby("word").agg(["mean"]).to_csv())
    assert (table.keys, table.values.tolist()) == (["a", "b"], [[0.5, 2.5], [1.5, 3.5]])


@pytest.mark.parametrize("name", ["Total", "TOTALS:", "Grand Total", "sum"])
@pytest.mark.parametrize("options", [{}, {"key": "string"}])
def test_a_line_of_totals_is_refused(files, tiny_blocks, name, options):
    values = random_floats(60, 3)
    frame = pd.DataFrame([*values, values.sum(axis=0)], [*range(60), name], list("xyz"))
    text = frame.to_csv(float_format="%.2f") + "\n,,,\n"
    refusal = files.refusal("csv", text, **options)
    assert refusal.startswith(f"ambiguous_file: Line 62 has the key '{name}'")
    kept = files.read("csv", text, key="string", keeps_totals=True)
    assert (kept.keys[-1], len(kept.contents.warnings)) == (name, 1)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("1,1,2\n2,3,4\nSubtotal,4,6\n3,5,6\n", 3),
        ("a,1,2\nA Total,1,2\nb,3,4\nc,5,6\nB Total,8,10\nd,1,1\n", 5),
        ("a,1,2\nSumme A,1,2\nb,3,4\nSumme B,3,4\nGesamtergebnis,4,6\n", 5),
        ("a,1,2\ntotal,7,1\nb,3,4\nTotal,11,7\n", 4),
        ("a,1\nb,3\nA Total,4\nc,5\nC Total,5\nGrand Total,9\n", 6),
        ("key,x,y\nTotal,4,6\na,1,2\nb,3,4\n", 2),
        ("".join(f"{n},1,2\n{n} Total,1,2\n" for n in range(30)) + "Grand Total,30,60\n", 61),
    ],
)
def test_subtotals_and_totals_on_top_are_refused(files, tiny_blocks, text, line):
    assert files.refusal("csv", text).startswith(f"ambiguous_file: Line {line} has the key")


@pytest.mark.parametrize(
    "text",
    [
        "a,1,2\nb,3,4\ntotal,4,7\n",
        "a,1,2\nb,3,4\nc,4,6\n",
        "a,1,2\ntotal,4,6\nb,3,4\n",
        "a,0,0\nb,0,0\ntotal,0,0\n",
        "total,4,6\n",
        "a,0.3\nb,0.5\nTotal Recall,0.81\nc,0.2\n",
        "add,0.51,0.32\nsum,0.50,0.33\n",
        "mean,510,0.1,0.9\nmax,480,0.3,-0.2\nsum,1000,-0.8,-0.5\n",
    ],
)
def test_a_row_that_only_resembles_totals_is_kept(files, text):
    table = files.read("csv", text)
    assert table.keys == [line.partition(",")[0] for line in text.splitlines()]
    assert not table.contents.warnings


@pytest.mark.parametrize("integers", [1, 2, 100])
def test_a_key_that_turns_integers_into_strings_is_reported(files, tiny_blocks, integers):
    text = "".join(f"{key},0.5,1.5\n" for key in [*range(integers), "Summe", "007"])
    (warning,) = files.read("csv", text).contents.warnings
    assert warning.startswith(f"Line {integers + 1} has the key 'Summe'")
    assert not files.read("csv", text, key="string").contents.warnings


def test_the_part_that_turns_integers_into_strings_is_named(files):
    (warning,) = files.read("csv", "1,0.5,1.5\n", "x,0.5,1.5\n").contents.warnings
    assert warning.startswith("In part 'part-1': Line 1 has the key 'x'")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_pandas_file_survives_any_block_boundary(files, tiny_blocks, encoding):
    keys = [f'é{number},"q"\nz' for number in range(100)]
    values = random_floats(100, 3)
    text = pd.DataFrame(values, keys).to_csv(lineterminator="\r\n")
    table = files.read("csv", text.encode(encoding), encoding=encoding)
    assert table.keys == keys
    np.testing.assert_array_equal(table.values, values)
    broken = (text + "last,1,2,x\r\n").encode(encoding)
    assert "Line 202 has 'x'" in files.refusal("csv", broken, encoding=encoding)


@pytest.mark.parametrize("first", ["1,,2,3", "0,,1,2", "a,,0,1"])
def test_a_hole_does_not_make_the_first_row_a_header(files, first):
    assert "Line 1 has nothing" in files.refusal("csv", f"{first}\n2,4,5,6\n3,7,8,9\n")


@pytest.mark.parametrize("lines", [["1,2,3", "2,4,5"], ["0,1,2", "2,4,5"], ["id,0,1", "2,4,5"]])
def test_a_trailing_separator_does_not_decide_the_header(files, lines):
    clean = files.read("csv", "\n".join(lines)).rows
    assert files.read("csv", ",\n".join(lines) + ",").rows == clean


def test_parts_must_name_their_columns_alike(files):
    first, bare = "id,a,b\n1,1,2\n", "3,1,2\n"
    assert files.read("csv", first, bare, "id,a,b\n2,1,2\n").rows.keys() == {1, 2, 3}
    refusal = files.refusal("csv", first, bare, "id,b,a\n2,2,1\n")
    assert "'part-2': It has the column 'b' where 'part-0' has 'a'" in refusal


@pytest.mark.parametrize("header", ["id;0.00;1.00", "id;0E+00;1", "id;1,0;2,0"])
def test_a_numbered_header_in_a_number_format_is_not_taken_for_a_row(files, header):
    text = f"{header}\n7;0.5;1.5\n"
    assert "set `key_column` to 'id'" in files.refusal("csv", text)
    assert files.read("csv", text, key_column="id").rows == {7: [0.5, 1.5]}


@pytest.mark.parametrize(
    ("text", "value_column"),
    [
        ("u,v,id\n[1 2],[3 4],7\n", "v"),
        ('u,v,id\n"(1, 2)","(3, 4)",7\n', "v"),
        ("u,v\n1 2,3 4\n", "v"),
        ("[1 2],[3 4],7\n", "#2"),
        ("[0.5 2.5],10\n[1.5 2.5],13\n", None),
        ("[0.5, 2.5]\t10\n[1.5, 2.5]\t13\n", None),
    ],
)
def test_vectors_never_pass_for_keys(files, text, value_column):
    assert "seems to hold vectors" in files.refusal("csv", text, value_column=value_column)
