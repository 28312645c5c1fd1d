"""Our own export of a whole table, written and read back.

Its metadata holds `format_version`, `spec` and `steps`, and `_layout` lists its tensors.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from app.formats.common.arrow import first_true
from app.formats.common.choices import choose
from app.formats.common.interface import Export, ReadOptions
from app.formats.common.numbers import check_finite
from app.formats.common.part import Batch, Part, rows_from
from app.formats.safetensors.header import Header, Layout, altered, write_header
from app.formats.safetensors.keys import choose_keys, key_runs
from tpu.engine.spec import TableSpec
from tpu.errors import Invalid, quoted

FORMAT_VERSION = 1
VERSION_KEY = "tpu_embedding_server.format_version"
_STATE = "state."
_STORED_AS = {"float32": "F32", "bfloat16": "BF16", "float16": "F16", "int8": "U8"}


def write(path: Path, export: Export) -> None:
    spec = export.spec
    metadata = {
        VERSION_KEY: str(FORMAT_VERSION),
        "spec": spec.model_dump_json(),
        "steps": str(export.steps),
    }
    with path.open("w+b") as file:
        layout = _layout(spec, export.rows, export.key_text_bytes)
        header = write_header(file, metadata, layout, export.reserve)
        rows = text_bytes = 0
        for piece in export.pieces:
            tensors = {"embedding": piece.values}
            tensors |= {_STATE + name: values for name, values in piece.state.items()}
            if piece.times is not None:
                tensors["write_times"] = piece.times
            if spec.key == "string":
                text, tensors["key_lengths"] = piece.keys.to_text()
                header.stored("key_text").write(file, text_bytes, text)
                text_bytes += len(text)
            elif spec.key != "index":
                tensors["keys"] = piece.keys.words
            for name, values in tensors.items():
                if spec.key == "index":
                    header.stored(name).scatter(file, piece.keys.words, values)
                else:
                    header.stored(name).write(file, rows, values)
            rows += len(piece)
    if rows != export.rows or text_bytes != export.key_text_bytes:
        raise RuntimeError(f"The export's pieces held {rows} rows and {text_bytes} key bytes.")


def _layout(spec: TableSpec, rows: int, key_text_bytes: int) -> Layout:
    """Wider elements come first, which keeps every tensor aligned."""
    layout: Layout = {}
    if spec.key != "index":
        layout["write_times"] = "I64", (rows,)
    if spec.key == "string":
        layout["key_lengths"] = "I32", (rows,)
    elif spec.key != "index":
        layout["keys"] = "U64" if spec.key == "uint64" else "I64", (rows,)
    if spec.optimizer:
        for name, state in spec.optimizer.initial_state(np.empty((0, spec.dim), "f4")).items():
            layout[_STATE + name] = "F32", (rows, state.shape[1])
    layout["embedding"] = _STORED_AS[spec.dtype], (rows, spec.row_format.width)
    if spec.key == "string":
        layout["key_text"] = "U8", (key_text_bytes,)
    return layout


def open_export(path: Path, header: Header, options: ReadOptions) -> Part:
    spec, steps = _read_metadata(header.metadata)
    rows = spec.rows or _length(header, "embedding")
    expected = _layout(spec, rows, _length(header, "key_text"))
    for name in sorted(expected | header.layout):
        if (found := header.layout.get(name)) != expected.get(name):
            raise altered(
                f"Its tensor {quoted(name)} is {quoted(found) if found else 'absent'}, "
                f"where its spec calls for {expected.get(name, 'none')}"
            )
    if options.key_column is not None:
        own = [name for name in ("keys", "key_lengths", "key_text") if name in header.layout]
        choose("key_column", options.key_column, own, "tensor of keys")
    batches = partial(_export_batches, path, header, options.max_key_bytes)
    if options.key in (None, spec.key):
        return Part(dim=spec.dim, key=spec.key, batches=batches, rows=rows, spec=spec, steps=steps)

    def bare_batches() -> Iterator[Batch]:
        for batch in batches():
            values = partial(spec.row_format.decode, batch.values())
            yield Batch(keys=batch.keys, values=values, place=batch.place)

    warning = (
        f"The export has {spec.key} keys and the table {options.key} keys, so only keys and "
        "values were read: no spec, optimizer state or write times."
    )
    return Part(dim=spec.dim, key=spec.key, batches=bare_batches, rows=rows, warnings=[warning])


def _read_metadata(metadata: dict[str, str]) -> tuple[TableSpec, int]:
    if metadata[VERSION_KEY] != str(FORMAT_VERSION):
        raise Invalid(
            "unsupported_format",
            f"The export has format version {quoted(metadata[VERSION_KEY])}, and this server "
            f"reads version {FORMAT_VERSION}. Upgrade the server, or export the table as parquet.",
        )
    try:
        spec = TableSpec.model_validate_json(metadata.get("spec", ""))
    except ValidationError as fault:
        first = fault.errors()[0]
        raise altered(f"Its spec is not valid at {quoted(first['loc'])}: {first['msg']}") from None
    steps = metadata.get("steps", "")
    if not (steps.isascii() and steps.isdigit() and len(steps) <= 18):
        raise altered(f"Its step count is {quoted(steps)}")
    return spec, int(steps)


def _length(header: Header, name: str) -> int:
    _, shape = header.layout.get(name, ("", ()))
    return shape[0] if shape else 0


def _export_batches(path: Path, header: Header, max_key_bytes: int) -> Iterator[Batch]:
    rows = _length(header, "embedding")
    _, key_name = choose_keys(header.layout, rows, None)
    names = [name for name in header.layout if name not in (key_name, "key_text")]
    tensors = {name: header.stored(name) for name in names}
    row_bytes = sum(tensor.row_bytes for tensor in tensors.values())
    with path.open("rb") as file:
        for start, count, keys in key_runs(file, header, key_name, rows, row_bytes, max_key_bytes):
            place = rows_from(start)
            arrays = {name: tensor.read(file, start, count) for name, tensor in tensors.items()}
            times = arrays.pop("write_times", None)
            if times is not None and (at := first_true(times <= 0)) is not None:
                raise altered(f"{place(at)} has the write time {times[at]}")
            values = partial(np.asarray, arrays.pop("embedding"))
            state = {name.removeprefix(_STATE): array for name, array in arrays.items()}
            for array in state.values():
                check_finite(array, place)
            yield Batch(keys=keys, values=values, place=place, state=state, times=times)
