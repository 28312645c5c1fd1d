"""What a caller may say about an import."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from tpu.engine.keys import KeyType
from tpu.engine.model import Model
from tpu.executors.row_format import Dtype

Label = Annotated[str, Field(min_length=1, max_length=1024)]


class _AtOdds(ValueError):
    """Blames one field for a rule over several."""

    def __init__(self, field: str, rule: str) -> None:
        super().__init__(rule)
        self.field = field


class _FileOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    format: str | None = None
    """`npy`, `safetensors`, `parquet`, `csv`, `jsonl`, `word2vec` or `word2vec-binary`."""
    source: str | None = None
    """A file under `--import-root`, in place of the body. Ending in `/`, a folder of parts."""
    mode: Literal["replace", "upsert"] | None = None
    """Needed for a table that holds rows."""
    expect_rows: Annotated[int, Field(ge=0)] | None = None
    """Refuse the file unless it holds this many distinct keys. Emptying a table needs 0."""
    key: KeyType | None = None
    """For a new table. By default, the file decides."""
    dtype: Dtype | None = None
    """For a new table."""
    placement: Literal["auto", "host", "device"] | None = None
    """For a new table."""
    tensor: str | None = None
    """Which tensor, where a safetensors file has several."""
    key_column: str | None = None
    """Which column holds the keys, where the file leaves a choice."""
    value_column: str | None = None
    """Which column holds the vectors, where the file leaves a choice."""
    encoding: str = "utf-8"
    """Of a text file."""
    dry_run: bool = False
    """Read and check the whole file, and change nothing."""


class ImportOptions(_FileOptions):
    format: str
    """`npy`, `safetensors`, `parquet`, `csv`, `jsonl`, `word2vec` or `word2vec-binary`."""


class TableImport(_FileOptions):
    """One table's share of an import. A `dry_run` here makes all of the import one."""

    model_config = ConfigDict(strict=True)

    source: str | None = None
    """A file under `--import-root`, or one of a multipart body. Ending in `/`, a folder."""
    delete_source: str | None = None
    """The same, in Parquet with one column: keys to delete first. It may stand alone."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.source is not None:
            if self.format is None:
                raise _AtOdds("format", "a source needs its format")
        elif self.delete_source is None:
            raise _AtOdds("source", "give a source, a delete_source or both")
        elif self.mode == "replace" or self.expect_rows:
            raise _AtOdds("source", "mode 'replace' and expect_rows need a source")
        return self


class ImportRequest(Model):
    tables: dict[str, TableImport]
    label: Label | None = None
    """Becomes the engine's. Without one, the engine keeps its own."""
    if_label: Label | None = None
    """Answer 409 unless the engine has this label, or for null, none yet. It needs a `label`."""
    dry_run: bool = False
    """Read and check every file, and change nothing."""

    @property
    def is_conditional(self) -> bool:
        return "if_label" in self.model_fields_set

    @property
    def is_rehearsal(self) -> bool:
        return self.dry_run or any(table.dry_run for table in self.tables.values())

    @property
    def sources(self) -> dict[str, tuple[str, str]]:
        """Each once, with the first table and member that name it."""
        named: dict[str, tuple[str, str]] = {}
        for name, table in self.tables.items():
            for member in ("source", "delete_source"):
                if (source := getattr(table, member)) is not None:
                    named.setdefault(source, (name, member))
        return named

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.is_conditional and self.label in (None, self.if_label):
            rule = "if_label needs a label that differs from it, or the import could apply twice"
            raise _AtOdds("label", rule)
        if not self.tables and self.label is None:
            raise _AtOdds("tables", "name a table, or give a label")
        return self
