"""What a caller may say about an import."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from tpu.engine.keys import KeyType
from tpu.executors.row_format import Dtype


class ImportOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    format: str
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
