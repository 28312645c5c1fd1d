"""What holds for every format: parts, key types, limits and start-up."""

import codecs
import gzip
from functools import partial

import pytest

from app import formats
from tests.formats.support import random_floats
from tpu.engine.spec import TableSpec
from tpu.errors import Invalid, TooLarge


def test_an_unknown_format_lists_the_known(files):
    assert files.refusal("pickle", b"x").startswith("unsupported_format: 'pickle' is not an import")
    for format in ("pickle", "csv", "common"):
        with pytest.raises(Invalid, match="one of npy, parquet, safetensors, word2vec"):
            files.export(format, TableSpec(dim=3), [])


@pytest.mark.parametrize("format", formats.IMPORT_FORMATS)
def test_empty_and_compressed_files_are_named(files, format):
    assert "holds no rows" in files.refusal(format, b"")
    assert "compressed with gzip" in files.refusal(format, gzip.compress(b"a,1,2\n" * 9, mtime=0))


@pytest.mark.parametrize("format", ["parquet", "safetensors", "word2vec"])
def test_an_empty_table_keeps_its_dim(files, format):
    saved = files.export(format, TableSpec(dim=3, key="string"), []).read_bytes()
    table = files.read(format, saved)
    assert (table.contents.key, table.contents.row_format.dim, table.pieces) == ("string", 3, [])


def test_the_key_type_is_decided_over_all_parts(files):
    assert files.read("csv", "1,0.5\n", "", "key,x\n", "2,0.5\n").keys == [1, 2]
    assert files.read("csv", "1,0.5\n", "007,0.5\n").keys == ["1", "007"]


def test_a_bare_matrix_continues_across_parts(files):
    table = files.read("jsonl", '{"v":[1]}\n{"v":[2]}', '{"v":[3]}')
    assert (table.contents.rows, table.rows) == (3, {0: [1], 1: [2], 2: [3]})


def test_a_fault_names_its_part(files):
    assert "In part 'part-1': Line 2 holds nan" in files.refusal("csv", "a,1\n", "b,2\nc,nan\n")
    assert "In part 'part-1': Its rows have 2" in files.refusal("csv", "a,1\n", "b,2,3\n")
    refusal = files.refusal("jsonl", '{"v":[1]}', '{"id":5,"v":[1]}', key="int64")
    assert "In part 'part-1': Its keys are" in refusal


def test_index_keys_decide_the_rows(files):
    table = files.read("csv", "4,0.5\n1,1.5\n4,2.5\n", key="index")
    assert (table.contents.rows, table.keys) == (5, [4, 1, 4])


@pytest.mark.parametrize(
    ("key", "written"),
    [("index", "-1"), ("index", 2**32 + 1), ("uint64", "-1"), ("int64", 2**63), ("int64", "007")],
)
def test_a_key_outside_its_type_is_refused(files, key, written):
    refusal = files.refusal("csv", f"1,0.5\n{written},0.5\n", key=key)
    assert refusal.startswith("invalid_key: Line 2") and str(written) in refusal


def test_the_key_limit_counts_utf_8_bytes(files):
    assert files.read("csv", "éé,1\n", max_key_bytes=4).keys == ["éé"]
    with pytest.raises(TooLarge, match="Line 2 has a key of more than 4 bytes"):
        files.read("csv", "a,1\nééa,1\n", max_key_bytes=4)


@pytest.mark.parametrize("encoding", ["klingon", "zlib", "", "a\0", "locale"])
def test_an_unknown_encoding_is_refused(files, encoding):
    assert files.refusal("csv", "a,1\n", encoding=encoding).startswith("invalid_encoding")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_the_encoding_is_never_guessed(files, encoding):
    assert "`encoding`" in files.refusal("csv", "a,1\n".encode(encoding))


@pytest.mark.parametrize(("format", "separator"), [("csv", ","), ("word2vec", " ")])
def test_a_long_run_of_digits_takes_no_quadratic_time(files, format, separator):
    text = f"a{separator}1\nb{separator}{'1' * 200_000}x\n"
    assert files.refusal(format, text).startswith("invalid_file: Line 2")


WRITTEN_AS = [
    ("word2vec", " ", "{:.6f}"),
    ("word2vec", " ", "{:.4e}"),
    ("csv", ",", "{:.18e}"),
    ("csv", "\t", "{:.3f}"),
    ("csv", ";", "{:.3f}"),
]


def written(separator, form, values):
    rows = (separator.join([f"k{at}", *map(form.format, row)]) for at, row in enumerate(values))
    return "\n".join(rows).replace(".", "," if separator == ";" else ".")


@pytest.mark.parametrize(("format", "separator", "form"), WRITTEN_AS)
def test_every_cut_inside_a_padded_last_number_is_refused(files, format, separator, form):
    text = written(separator, form, random_floats(40, 3))
    assert len(files.read(format, text).keys) == 40
    for end in range(text.rindex(separator), len(text)):
        assert "Line 40" in files.refusal(format, text[:end])
    assert len(files.read(format, text[:-1] + "\n").keys) == 40


@pytest.mark.parametrize("form", ["{:.5g}", "{!r}", "{:.0f}"])
def test_numbers_of_any_length_need_no_final_newline(files, form):
    for rows in range(1, 40):
        values = random_floats(rows, 2).astype(float).round(3).tolist()
        values[-1][-1] = 0.5
        assert len(files.read("csv", written(",", form, values)).keys) == rows


def test_a_row_typed_below_padded_numbers_needs_no_final_newline(files):
    text = written(" ", "{:.6f}", random_floats(40, 3)) + "\nunknown 0 0 0"
    assert files.read("word2vec", text).keys[-1] == "unknown"


@pytest.mark.parametrize(
    ("encoding", "fault"), [("utf-8", b"\xe9"), ("cp1252", b"\x81"), ("utf-16-le", b"\x00\xdc")]
)
def test_bytes_that_are_not_text_are_named_with_their_line(files, tiny_blocks, encoding, fault):
    saved = ("é,1\r\n" * 100).encode(encoding) + fault + "a,1\r\n".encode(encoding)
    expected = f"Line 101 is not {encoding} text (it has the bytes {fault.hex(' ')})"
    assert expected in files.refusal("csv", saved, encoding=encoding)


def test_a_file_in_another_encoding_is_not_decoded_a_byte_at_a_time(files):
    faults, name = [], "app.formats.mark_faults"
    refusal = partial(files.refusal, "word2vec", ("я" * 99 + " 1\n").encode("cp1251") * 20_000)
    assert "Line 1 is not utf-8 text (it has the bytes ff)" in refusal()
    mark = codecs.lookup_error(name)
    codecs.register_error(name, lambda fault: faults.append(None) or mark(fault))
    try:
        refusal()
    finally:
        codecs.register_error(name, mark)
    assert 0 < len(faults) < 10


def test_an_endless_line_is_refused(files):
    assert "Line 2 is longer than" in files.refusal("word2vec", "a 1\n" + "x" * (6 << 20))
