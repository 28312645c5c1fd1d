"""Which tables a checkpoint or a folder holds."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import click
from safetensors import SafetensorError, safe_open

from app.cli.client import TableImport
from app.cli.client.formats import format_of
from app.cli.output import printable
from app.transfer.sources.folders import part_names
from tpu.errors import Invalid

_DELETES = ".deletes"
_FLOATS = ("F64", "F32", "F16", "BF16")
# What PyTorch, Flax and Keras call a layer's one matrix.
_MATRIX = re.compile(r"[./](weight|embedding|embeddings)$")
# What `torch.compile` puts before the names of a module's tensors.
_COMPILED = "_orig_mod."
_NUMBERED_PART = re.compile(r"^part[-.][0-9]|[0-9]-of-[0-9]")
_MOST_LISTED = 10

Tables = dict[str, TableImport]


def tables_in_folder(folder: Path, *, knows_format: bool) -> Tables:
    """`items.parquet` or `items/` is the table `items`, and `items.deletes…` its deleted keys."""
    try:
        names = part_names(str(folder), [entry.name for entry in folder.iterdir()])
    except Invalid as error:
        raise _refusal(error.message) from None
    tables: Tables = {}
    for path in (folder / name for name in names):
        name = _stem(path, knows_format=knows_format)
        if _NUMBERED_PART.search(name):
            raise _refusal(f"{folder} holds numbered parts. Name their table, as ENGINE/TABLE.")
        table = tables.setdefault(name.removesuffix(_DELETES), {})
        if name.endswith(_DELETES):
            other = table.setdefault("delete_file", path)
        else:
            other = table.setdefault("file", path)
        if other is not path:
            raise _refusal(f"Both {other} and {path} would be {name!r}. Remove or rename one.")
    return tables


def tables_in_checkpoint(path: Path, wanted: Sequence[str]) -> Tables:
    """Without `wanted`, every matrix of floats but those of dense layers."""
    path.stat()  # The library's error would not name the file.
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            stored_as = {name: name for name in file.keys()}  # noqa: SIM118
            # Of tied tensors, PyTorch's `save_model` keeps one, and notes it under the other names.
            stored_as = {n: kept for n, kept in metadata.items() if kept in stored_as} | stored_as
            tensors = {name: file.get_slice(kept) for name, kept in sorted(stored_as.items())}
            matrices = [
                name
                for name, tensor in tensors.items()
                if len(tensor.get_shape()) == 2 and tensor.get_dtype() in _FLOATS
            ]
    except SafetensorError as error:
        raise _refusal(
            f"{path} is neither a folder nor a whole, uncompressed safetensors file ({error}). "
            "To load it into one table, name that, as ENGINE/TABLE."
        ) from None
    if "tpu_embedding_server.format_version" in metadata:
        raise _refusal(f"{path} is the export of one table. Name it, as ENGINE/TABLE.")
    embeddings = [name for name in matrices if not _is_dense(name, set(tensors))]
    chosen = [one for text in wanted for one in _matching(text, matrices)] or embeddings
    if not chosen:
        raise _refusal(f"{path} has no embedding matrix. Name a matrix with --tensor.")
    tables = named_tensors(chosen)
    keys_of = {name: keys for name in matrices if (keys := _keys_name(name)) in tensors}
    for table in tables.values():
        matrix = table["tensor"] or ""
        table["file"], table["tensor"] = path, stored_as[matrix]
        if matrix in keys_of:
            table["key_column"] = stored_as[keys_of[matrix]]
        elif keys_of:
            table["key"] = "index"  # The server would ask whether another table's keys are meant.
    if not wanted and (left := sorted(tensors.keys() - {*chosen, *map(keys_of.get, chosen)})):
        note = f"Left out, as dense layers or no matrices of floats: {_listed(left)}."
        click.echo(printable(note), err=True)
    return tables


def named_tensors(texts: Sequence[str]) -> Tables:
    """Each is `TABLE=TENSOR`, or a tensor: `user_emb.weight` is the table `user_emb`."""
    tables: Tables = {}
    for text in texts:
        name, _, tensor = text.rpartition("=")
        name = name or _MATRIX.sub("", tensor).replace("/", ".").replace(_COMPILED, "")
        table = tables.setdefault(name, {"format": "safetensors", "tensor": tensor})
        if table["tensor"] != tensor:
            both = f"Both {table['tensor']!r} and {tensor!r} would be the table {name!r}."
            raise _refusal(f"{both} Name them with --tensor TABLE=TENSOR.")
    return tables


def _keys_name(matrix: str) -> str:
    return f"{_MATRIX.sub('', matrix)}.keys"


def _is_dense(name: str, tensors: set[str]) -> bool:
    """A layer with a bias, or what Flax and Keras call a kernel."""
    return name.endswith("kernel") or (
        "weight" in name and "bias".join(name.rsplit("weight", 1)) in tensors
    )


def _matching(text: str, matrices: list[str]) -> list[str]:
    table, equals, pattern = text.rpartition("=")
    found = [pattern] if pattern in matrices else [m for m in matrices if fnmatchcase(m, pattern)]
    if not found:
        raise _refusal(f"No matrix of floats matches {pattern!r}. There are: {_listed(matrices)}.")
    return [table + equals + tensor for tensor in found]


def _stem(path: Path, *, knows_format: bool) -> str:
    """Spark's folders are often named as files are: `items.parquet/`."""
    plain = re.sub(r"(?i)\.gz$", "", path.name)
    if plain.endswith(_DELETES):
        return plain
    try:
        format_of(plain)
    except ValueError:
        if path.is_dir():
            return path.name
        if not knows_format:
            raise _refusal(
                f"The name of {path} tells no format. If it is a table, give --format; if not, "
                "move it away, or start its name with '_'."
            ) from None
    return re.sub(r"\.(snappy|zstd|gz|lz4)$", "", Path(plain).stem)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return (", ".join(names[:_MOST_LISTED]) or "none") + more


def _refusal(message: str) -> click.ClickException:
    return click.ClickException(printable(message))
