"""JSON Lines: one object a line, with a key and a list of numbers among its fields."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.formats.common import spark
from app.formats.common.arrow import as_numpy, offsets_from, strings_from
from app.formats.common.binary import rows_per_piece
from app.formats.common.choices import choose, choose_key
from app.formats.common.interface import ReadOptions
from app.formats.common.key_column import missing_key
from app.formats.common.numbers import NUMERAL, not_finite
from app.formats.common.part import (
    Arrow,
    Batch,
    Part,
    Place,
    check_dim,
    empty_part,
    invalid_file,
    lines_at,
)
from app.formats.common.text import Lines, numbered_lines, read_lines
from app.formats.common.text_vectors import count_numbers, parse_vectors
from tpu.arrays import Int64s
from tpu.errors import Invalid, quoted

CHOICES = ("key_column", "value_column")
IS_TEXT = True
_SAMPLE_LINES = 40
# Fields stay text, so that no number becomes a Python object and no integer is rounded.
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_string = msgspec.json.Decoder(str).decode
_is_list = re.compile(
    rf'\[\s*(?:(?:(?:null|"[^"]*")\s*,\s*)*+{NUMERAL}\s*[,\]\s]|(?:null[\s,]*)++\])'.encode()
).match
"""Gaps may come before the first number. The row is then refused, and no other list chosen."""
_is_integer = re.compile(rb"-?[0-9]+").fullmatch
_NOT_FINITE = re.compile(rb"[\[,]\s*(NaN|-?Infinity)\s*[,\]]")


_Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]


class _SparkVector(msgspec.Struct, forbid_unknown_fields=True):
    type: _Int32 | None
    size: _Int32 | None = None
    indices: list[_Int32 | None] | None = None
    values: list[float | None] | None = None


_decode_spark = msgspec.json.Decoder(_SparkVector).decode


def open_part(path: Path, options: ReadOptions) -> Part:
    sample = list(islice(numbered_lines(path, options.encoding), _SAMPLE_LINES))
    if not sample:
        return empty_part()
    number = sample[0][0]
    fields = _first_values(sample)
    vectors = [
        name
        for name, value in fields.items()
        if name != options.key_column and _is_vector(_unwrapped(value, number))
    ]
    value_name = choose(
        "value_column", options.value_column, vectors, f"list of numbers on line {number}"
    )
    keys = [name for name, value in fields.items() if name not in vectors and _is_key(value)]
    key_name = None
    if len(fields) > 1 or options.key_column is not None:
        key_name = choose_key(options.key_column, keys, f"integer or string on line {number}")
    vector, place = _unwrapped(fields[value_name], number), lines_at(np.array([number]))
    if vector.startswith(b"{"):
        dim = int(spark.lengths_of(_spark_vectors([vector], place), place)[0])
    else:
        dim = count_numbers(vector.decode())
    check_dim(dim)

    decode = _usual_decoder(key_name, value_name)

    def batches() -> Iterator[Batch]:
        step = rows_per_piece(8 * dim)  # A short line may stand for a long, sparse vector.
        for block in read_lines(path, options.encoding):
            for at in range(0, len(block), step):
                lines = Lines(block.texts[at : at + step], block.numbers[at : at + step])
                yield _usual_batch(lines, decode, dim) or _batch(lines, key_name, value_name, dim)

    return Part(dim=dim, key="index" if key_name is None else None, batches=batches)


def _first_values(sample: list[tuple[int, str]]) -> dict[str, Any]:
    """The first line's fields. A null must not hand its field's part to another one."""
    (number, text), *rest = sample
    fields = _fields(text.encode(), number)
    for number, text in rest:
        if not (nulls := [name for name, value in fields.items() if bytes(value) == b"null"]):
            break
        later = _fields(text.encode(), number)
        fields |= {name: later[name] for name in nulls if name in later}
    return fields


def _usual_decoder(key_name: str | None, value_name: str) -> Callable[[bytes], Any] | None:
    names = {"vector": value_name} | ({} if key_name is None else {"key": key_name})
    try:
        line = msgspec.defstruct(
            "Line", [(of, msgspec.Raw) for of in names], rename=names, gc=False
        )
    except ValueError:  # msgspec takes no name that JSON must escape.
        return None
    return msgspec.json.Decoder(line).decode


def _usual_batch(lines: Lines, decode: Callable[[bytes], Any] | None, dim: int) -> Batch | None:
    """For plain lists, with keys that are all integers or all strings."""
    if decode is None:
        return None
    keys = first_text_key = None
    try:
        decoded = list(map(decode, lines.texts.cast(pa.binary()).to_pylist()))
        vectors, *written = (
            _as_strings(raws) for raws in zip(*map(msgspec.structs.astuple, decoded), strict=True)
        )
        if not pc.all(pc.starts_with(vectors, "[")).as_py():
            return None
        if written:
            (keys,) = written
            if not pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(keys, "-"))).as_py():
                keys, first_text_key = pa.array(map(_decode_string, keys.to_pylist())), 0
    except (msgspec.MsgspecError, RecursionError):
        return None
    place = lines_at(lines.numbers)
    values = partial(parse_vectors, vectors, dim, place)
    return Batch(keys=keys, values=values, place=place, first_text_key=first_text_key)


def _as_strings(raws: Sequence[msgspec.Raw]) -> Arrow:
    lengths = np.fromiter(map(len, raws), np.int64, len(raws))
    return strings_from(np.frombuffer(b"".join(raws), np.uint8), offsets_from(lengths))


def _batch(lines: Lines, key_name: str | None, value_name: str, dim: int) -> Batch:
    keys: list[str] = []
    vectors, first_text_key = [], None
    texts = lines.texts.cast(pa.binary()).to_pylist()
    for number, text in zip(lines.numbers.tolist(), texts, strict=True):
        fields = _fields(text, number)
        vector = _unwrapped(fields.get(value_name, b""), number)
        if not vector.startswith((b"[", b"{")):
            raise invalid_file(
                f"Line {number} has no list of numbers in the field {quoted(value_name)}. "
                "Give it one, or remove the line."
            )
        vectors.append(vector)
        if key_name is not None:
            key = bytes(fields.get(key_name, b"null"))
            if first_text_key is None and key.startswith(b'"'):
                first_text_key = len(keys)
            keys.append(_key_text(key, number))
    return Batch(
        keys=None if key_name is None else pa.array(keys, pa.string()),
        values=partial(_values, pa.array(vectors, pa.string()), dim, lines.numbers),
        place=lines_at(lines.numbers),
        first_text_key=first_text_key,
    )


def _values(vectors: Arrow, dim: int, numbers: Int64s) -> NDArray[Any]:
    is_spark = as_numpy(pc.starts_with(vectors, "{"))
    if not is_spark.any():
        return parse_vectors(vectors, dim, lines_at(numbers))
    values, place = np.empty((len(vectors), dim)), lines_at(numbers[is_spark])
    structs = _spark_vectors(vectors.filter(is_spark).to_pylist(), place)
    values[is_spark] = spark.to_matrix(structs, dim, place)
    values[~is_spark] = parse_vectors(vectors.filter(~is_spark), dim, lines_at(numbers[~is_spark]))
    return values


def _spark_vectors(texts: Sequence[str | bytes], place: Place) -> Arrow:
    vectors = []
    for at, text in enumerate(texts):
        try:
            vectors.append(msgspec.structs.astuple(_decode_spark(text)))
        except msgspec.MsgspecError as cause:
            raise invalid_file(
                f"{place(at)} has an object that is not a Spark vector ({quoted(str(cause))}). "
                "Give it a list of numbers, or remove the line."
            ) from None
    return pa.array(vectors, spark.VECTOR)


def _fields(text: bytes, number: int) -> dict[str, Any]:
    try:
        return _decode_fields(text)
    except (msgspec.MsgspecError, RecursionError) as cause:
        if found := _NOT_FINITE.search(text):
            raise not_finite(f"Line {number}", found[1].decode()) from None
        raise invalid_file(
            f"Line {number} is not a JSON object ({cause}). Put one whole object on each line, "
            'such as {"key": "a", "embedding": [0.5, 1]}, with no list around them.'
        ) from None


def _unwrapped(value: msgspec.Raw | bytes, number: int) -> bytes:
    """A vector may be saved inside a string, or inside Spark's `{"type": 1, "values": ...}`."""
    text = bytes(value)
    if text.startswith(b'"['):
        return _decode_string(text).encode()
    if text.startswith(b"{"):
        fields = _fields(text, number)
        if fields.keys() == {"type", "values"} and bytes(fields["type"]) == b"1":
            return bytes(fields["values"])  # Read as text, it makes no Python object a number.
    return text


def _is_vector(text: bytes) -> bool:
    if text.startswith(b"{"):
        return {"type", "values"} <= _decode_fields(text).keys() <= spark.FIELDS
    return _is_list(text) is not None


def _is_key(value: msgspec.Raw) -> bool:
    text = bytes(value)
    return text.startswith(b'"') or _is_integer(text) is not None


def _key_text(key: bytes, number: int) -> str:
    if key.startswith(b'"'):
        return _decode_string(key)
    if _is_integer(key):
        return key.decode()
    if key == b"null":
        raise missing_key(f"Line {number}")
    raise Invalid(
        "invalid_key",
        f"Line {number} has the key {quoted(key.decode())}. Write keys as integers or strings.",
    )
