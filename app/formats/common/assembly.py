"""Joins the parts of an import into one table: one dim, one key type, checked rows."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from app.formats.common.interface import Contents, ReadOptions
from app.formats.common.key_column import KeySpelling, to_keys
from app.formats.common.numbers import check_finite, to_float32
from app.formats.common.part import Batch, Part, ambiguous_file, check_dim, invalid_file
from app.formats.common.unchanged import Unchanged
from app.formats.common.wrappers import naming_wrappers
from tpu.engine.keys import Keys, KeyType
from tpu.engine.rows import PIECE_BYTES, Rows
from tpu.errors import Invalid, TooLarge, quoted
from tpu.executors.row_format import RowFormat

_MAX_WARNINGS = 20


class Assembly:
    """Opens every part. With `is_text`, one of no bytes is skipped, and not refused."""

    def __init__(
        self,
        open_part: Callable[[Path, ReadOptions], Part],
        paths: Sequence[Path],
        options: ReadOptions,
        *,
        is_text: bool,
    ) -> None:
        self._options = options
        self._several = len(paths) > 1
        self._warnings: list[str] = []
        self._parts: list[tuple[Path, Part]] = []
        self._unchanged = Unchanged(paths)
        for path in paths:
            with self._blaming(path), naming_wrappers(path):
                if path.stat().st_size == 0:
                    if self._several and not is_text:
                        raise invalid_file(
                            "The file has no bytes, which no finished file of this format has. "
                            "Wait for its writer, or remove it."
                        )
                    self._warn(path, ["The file has no bytes, and was skipped."])
                    continue
                part = open_part(path, options)
            if part.dim is not None:
                self._parts.append((path, part))

    def contents(self) -> Contents:
        options = self._options
        if not self._parts and options.expects_no_rows and options.key and options.dim:
            row_format = RowFormat("float32", options.dim)
            pieces = _regrouped(self._rows(options.key))
            return Contents(key=options.key, row_format=row_format, pieces=pieces, rows=0)
        dim = self._dim()
        self._check_value_names()
        key = self._key_type()
        first = self._parts[0][1]
        if any(part.spec for _, part in self._parts) and len(self._parts) > 1:
            raise invalid_file("A safetensors export is a whole table. Import one at a time.")
        row_format = first.spec.row_format if first.spec else RowFormat("float32", dim)
        return Contents(
            key=key,
            row_format=row_format,
            pieces=_regrouped(self._rows(key)),
            rows=self._row_count(key),
            spec=first.spec,
            steps=first.steps,
            warnings=self._warnings,
        )

    def _dim(self) -> int:
        if not self._parts:
            raise _no_rows()
        first_path, first = self._parts[0]
        for path, part in self._parts:
            with self._blaming(path):
                if part.dim != first.dim:
                    raise invalid_file(
                        f"Its rows have {part.dim} numbers, but those of {quoted(first_path.name)} "
                        f"have {first.dim}. Keep only one table's parts in the folder."
                    )
                check_dim(part.dim or 0)
        return first.dim or 0

    def _check_value_names(self) -> None:
        named = [(path, part.value_names) for path, part in self._parts if part.value_names]
        for (earlier_path, earlier), (path, names) in pairwise(named):
            with self._blaming(path):
                for expected, name in zip(earlier, names, strict=False):
                    if name != expected:
                        raise ambiguous_file(
                            f"It has the column {quoted(name)} where {quoted(earlier_path.name)} "
                            f"has {quoted(expected)}. Save all parts with the same columns, in one "
                            "order."
                        )

    def _key_type(self) -> KeyType:
        wanted = self._options.key
        first_path, first = self._parts[0]
        for path, part in self._parts:
            with self._blaming(path):
                if part.key != first.key and (not wanted or "index" in (part.key, first.key)):
                    raise ambiguous_file(
                        f"Its keys are {_kind(part)}, but those of {quoted(first_path.name)} are "
                        f"{_kind(first)}. Save all parts alike, or set `key`.",
                        "key",
                    )
        if first.key == "index" and wanted == "string":
            raise Invalid(
                "invalid_key",
                "The file is a bare matrix, whose keys are its row numbers, but the table's keys "
                "are strings. Use a file with keys, or a table with key 'index'.",
                "key",
            )
        return wanted or first.key or self._spelled_key_type()

    def _spelled_key_type(self) -> KeyType:
        spelling = KeySpelling()
        odd_part = self._parts[0]
        for path, part in self._parts:
            with self._blaming(path):
                for batch in part.batches():
                    if not spelling.odd_key:
                        odd_part = path, part
                    spelling.see(batch)
                    if spelling.is_settled:
                        break
            if spelling.is_settled:
                break
        with self._blaming(odd_part[0]):
            return spelling.key_type(odd_part[1].warnings)

    def _row_count(self, key: KeyType) -> int | None:
        counts = [part.rows for _, part in self._parts if part.rows is not None]
        proven = sum(counts) if len(counts) == len(self._parts) else None
        if key != "index":
            return proven
        if self._parts[0][1].key != "index" or proven is None:
            proven = self._count_index_rows()
        if proven == 0 and not self._options.expects_no_rows:
            raise _no_rows()
        return proven

    def _count_index_rows(self) -> int:
        rows = 0
        for path, part in self._parts:
            with self._blaming(path):
                for batch in part.batches():
                    if batch.keys is None:
                        rows += len(batch.values())
                    else:
                        largest = self._keys(batch, "index").words.max(initial=-1)
                        rows = max(rows, int(largest) + 1)
        return rows

    def _rows(self, key: KeyType) -> Iterator[Rows]:
        seen = 0
        for path, part in self._parts:
            with self._blaming(path):
                for batch in part.batches():
                    values = batch.values()
                    if part.spec:
                        check_finite(part.spec.row_format.decode(values), batch.place)
                    else:
                        values = to_float32(values, batch.place)
                    if batch.keys is None:
                        keys = Keys(np.arange(seen, seen + len(values), dtype=np.int64))
                    else:
                        keys = self._keys(batch, key)
                    seen += len(values)
                    self._unchanged.check(path)
                    if len(values):
                        yield Rows(keys, values, batch.state, batch.times)
            self._warn(path, part.warnings)
        self._unchanged.check_all()  # A part that was skipped as empty may have been filled since.

    def _keys(self, batch: Batch, key: KeyType) -> Keys:
        return to_keys(batch.keys, key, self._options.max_key_bytes, batch.place)

    def _warn(self, path: Path, warnings: Iterable[str]) -> None:
        for warning in dict.fromkeys(warnings):  # Each pass over a part repeats them.
            if len(self._warnings) < _MAX_WARNINGS:
                self._warnings.append(self._about(path, warning))

    def _about(self, path: Path, message: str) -> str:
        return f"In part {quoted(path.name)}: {message}" if self._several else message

    @contextmanager
    def _blaming(self, path: Path) -> Iterator[None]:
        try:
            yield
        except Exception as fault:
            # A file that changes under its reader can fail in any way.
            self._unchanged.check(path)
            if not isinstance(fault, Invalid | TooLarge):
                raise
            raise type(fault)(fault.code, self._about(path, fault.message), fault.field) from None
        self._unchanged.check(path)


def _kind(part: Part) -> str:
    return "absent" if part.key == "index" else part.key or "text"


def _no_rows() -> Invalid:
    return invalid_file(
        "The file holds no rows. Check that it was written and sent whole. To empty a growing "
        "table that exists, say expect_rows=0."
    )


def _regrouped(batches: Iterator[Rows]) -> Generator[Rows, None, None]:
    """Formats parse in small batches, which stay in cache; the engine wants fewer, larger ones."""
    held: list[Rows] = []
    size = 0
    for rows in batches:
        held.append(rows)
        size += rows.nbytes + rows.keys.words.nbytes + rows.keys.text.nbytes
        if size >= PIECE_BYTES * 7 // 8:
            yield _joined(held)
            held, size = [], 0
    if held:
        yield _joined(held)


def _joined(held: list[Rows]) -> Rows:
    rows = Rows.join(held)
    return replace(rows, values=np.require(rows.values, requirements="W"))
