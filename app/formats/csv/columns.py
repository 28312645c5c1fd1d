"""Chooses which of a CSV file's columns are the keys, and which the numbers."""

from collections.abc import Sequence

from app.formats.common.choices import (
    choose,
    ignored_columns,
    listed,
    names_a_key,
    names_a_row_count,
)
from app.formats.common.interface import ReadOptions
from app.formats.common.part import ambiguous_file
from app.formats.csv.cells import (
    Row,
    holds_data,
    is_fraction,
    is_gap,
    is_integer,
    is_number,
    is_vector,
    is_whole,
    is_wording,
)
from tpu.errors import Invalid, quoted


class Columns:
    def __init__(self, header: list[str], body: list[Row], width: int) -> None:
        self._header = header
        self._body = body
        # Spreadsheets leave empty columns as margins, but a hole among the numbers is a fault.
        filled = [at for at in range(width) if any(self.cells(at)) or any(header[at : at + 1])]
        self._used = filled if header else list(range(filled[0], width))

    def cells(self, column: int) -> list[str]:
        return [row.cells[column] if column < len(row.cells) else "" for row in self._body]

    def choose(
        self, options: ReadOptions, warnings: list[str]
    ) -> tuple[int | None, list[int], bool]:
        """The key column, the value columns, and whether a cell holds a whole vector."""
        key = self._asked("key_column", options.key_column)
        value = self._asked("value_column", options.value_column)
        if key is None and "key" in self._header and value != self._header.index("key"):
            key = self._header.index("key")
        free = [at for at in self._used if at not in (key, value)]
        if value is None and (value := self._vector_column(free, key is None)) is not None:
            free.remove(value)
        is_bare = options.key == "index" and value is not None and all(map(self._is_vectors, free))
        if key is None and free and not is_bare:
            key = self._default_key(free, value is not None, options)
            if key is not None and self._is_vectors(key):
                raise self._vectors_or_keys(key, free)
        others = [at for at in free if at != key and not self._is_row_count(at)]
        numbers = [at for at in others if not self._is_description(at)]
        if key is not None and self._is_unnamed_count(key - 1):
            numbers = [at for at in numbers if at != key - 1]
        values = numbers if value is None else [value]
        if ignored := sorted({*others} - {*values}):
            warnings.append(ignored_columns(self._names(ignored)))
        return key, values, value is not None and is_vector(self.cells(value)[0])

    def _vector_column(self, free: list[int], includes_key: bool) -> int | None:
        vectors = [at for at in free if is_vector(self.cells(at)[0])]
        if includes_key and free[1:] and vectors[:1] == free[:1] and not self._header:
            del vectors[0]  # A key that looks like one.
        if any(is_fraction(self.cells(at)[0]) for at in free):
            # Beside plain numbers, `1.234,5` and `(0,5)` are numbers as an accountant writes them.
            vectors = [at for at in vectors if self.cells(at)[0][0] in "[{"]
        if not vectors:
            return None
        choose("value_column", None, self._names(vectors), "column of vectors")
        return vectors[0]

    def _is_vectors(self, column: int) -> bool:
        return all(map(is_vector, self.cells(column)))

    def _vectors_or_keys(self, column: int, free: list[int]) -> Invalid:
        return ambiguous_file(
            f"The column {listed(self._names([column]))} would be the keys, but seems to hold "
            f"vectors. Set `key_column` to one of {listed(self._names(free))}, or `key` to "
            "'index' if the file has no keys.",
            "key_column",
        )

    def _is_description(self, column: int) -> bool:
        cells = [cell for cell in self.cells(column) if cell]
        # Among words, "missing" is one more, and "[]" a list of none.
        words = [cell for cell in cells if not is_gap(cell)]
        is_words = all(is_wording(cell) and not holds_data(["", cell]) for cell in words)
        return bool(self._header) and len(words) > 1 and is_words

    def _default_key(self, free: list[int], has_values: bool, options: ReadOptions) -> int | None:
        first, *rest = free
        while rest and self._is_row_count(first) and self._is_row_count(rest[0]):
            first, *rest = rest
        if rest and self._is_row_count(first):
            return self._key_beside_row_count(first, rest, has_values)
        if (
            rest
            and self._is_unnamed_count(first)
            and self._look_like_keys(rest, has_values, options)
        ):
            raise self._count_or_keys(first, rest[0])
        cells = self.cells(first)
        if not (all(map(is_number, cells)) and any(map(is_fraction, cells))):
            return first
        if not has_values and not all(map(is_whole, cells)):
            is_whole_row = options.dim == len(free)
            if is_whole_row or (options.key == "index" and options.dim is None):
                return None
        if options.key is None:
            raise ambiguous_file(
                f"Line {self._body[0].line} starts with {quoted(cells[0])}, which could be a key "
                "or a number of the vector. Set `key` to 'index' if the file has no keys, or to "
                f"'string', or set `key_column` to one of {listed(self._names(free))}.",
                "key",
            )
        return first

    def _key_beside_row_count(self, count: int, rest: list[int], has_values: bool) -> int:
        """pandas writes its index first, whether that holds the keys or only counts rows."""
        cells = self.cells(rest[0])
        if has_values or names_a_key(self._header[rest[0]]) or not all(map(is_number, cells)):
            return rest[0]
        has_fractions = any(is_fraction(cell) for at in rest[1:] for cell in self.cells(at))
        is_numbered = any(character.isdigit() for character in self._header[rest[0]])
        if all(map(is_integer, cells)) and has_fractions and not is_numbered:
            raise self._count_or_keys(count, rest[0])
        return count

    def _look_like_keys(self, rest: list[int], has_values: bool, options: ReadOptions) -> bool:
        """Whether the first of these does, in a file with no header."""
        cells = self.cells(rest[0])
        if len(set(cells)) < len(cells) or cells == self.cells(self._used[0]):
            return False
        if not any(map(is_number, cells)):
            return has_values or len(rest) > 1
        has_fractions = any(is_fraction(cell) for at in rest[1:] for cell in self.cells(at))
        stands_out = has_values or (has_fractions and options.dim != len(rest))
        return stands_out and all(map(is_integer, cells))

    def _count_or_keys(self, *columns: int) -> Invalid:
        return ambiguous_file(
            f"From line {self._body[0].line} on, the keys could be the row numbers or the column "
            f"after them. Set `key_column` to one of {listed(self._names(columns))}.",
            "key_column",
        )

    def _is_unnamed_count(self, column: int) -> bool:
        """As pandas writes its index with `header=False`."""
        counted = list(map(str, range(len(self._body))))
        is_first = not self._header and column == self._used[0]
        return is_first and len(counted) > 2 and self.cells(column) == counted

    def _is_row_count(self, column: int) -> bool:
        if not self._header or not names_a_row_count(self._header[column]):
            return False
        return column < 3 and all(map(is_integer, self.cells(column)))

    def _asked(self, parameter: str, name: str | None) -> int | None:
        if name is None:
            return None
        names = self._names(self._used)
        return self._used[names.index(choose(parameter, name, names, "column"))]

    def _names(self, columns: Sequence[int]) -> list[str]:
        """A column with no name goes by its place: `#1` is the first."""
        return ["".join(self._header[at : at + 1]) or f"#{at + 1}" for at in columns]
