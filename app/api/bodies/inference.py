"""An inference request of the Open Inference Protocol as a lookup, and the reply to it."""

import re
from itertools import islice
from typing import Annotated, Any

from msgspec import Meta

from app.api.bodies.arrays import ArrayReader
from app.api.bodies.encodings import JSON
from app.api.bodies.excess import too_many_features, too_many_keys
from app.api.bodies.outlines import WHOLE_BYTES, outline, put_arrays_back
from app.api.bodies.requests import Body, MinVersion, TimeoutMs
from app.api.bodies.results import json_numbers
from app.api.bodies.tensors import InferInput, Tensor
from app.api.errors import Undecodable
from app.settings import Settings
from tpu.engine.bags import Combiner
from tpu.engine.features import Feature, OnMissing
from tpu.engine.lookup import Found
from tpu.engine.state import EngineState
from tpu.errors import Invalid, quoted

JSON_LENGTH_HEADER = b"inference-header-content-length"

_NAME_MEMBER = re.compile(rb'"name"\s*:')
# A feature has up to three inputs, and an output.
_NAMES_A_FEATURE = 4


class InferParameters(Body):
    combiner: Annotated[Combiner, Meta(description="For every input with lengths.")] = "sum"
    on_missing: Annotated[OnMissing, Meta(description="For keys with no row.")] = "zeros"
    min_version: MinVersion | None = None
    timeout_ms: TimeoutMs | None = None
    timeout: Annotated[int, Meta(ge=0, le=10**15, description="The same, in microseconds.")] = 0
    binary_data_output: Annotated[bool, Meta(description="Send outputs as bytes.")] = False
    priority: Annotated[int, Meta(description="Ignored.")] | None = None
    content_type: Annotated[str, Meta(description="Ignored.")] | None = None


class OutputParameters(Body):
    binary_data: bool | None = None


class InferOutput(Body):
    name: str
    parameters: OutputParameters | None = None


class InferRequest(Body, kw_only=True):
    id: str | None = None
    model_name: Annotated[str, Meta(description="Ignored: the path names it.")] | None = None
    parameters: InferParameters | None = None
    inputs: list[InferInput]
    outputs: Annotated[list[InferOutput], Meta(description="By default, all.")] | None = None


class Inference:
    def __init__(self, body: bytes, json_length: bytes | None, settings: Settings) -> None:
        whole, packed = _split(body, json_length)
        is_large, most = len(whole) > WHOLE_BYTES, settings.max_features
        # The lists of inputs and outputs stay in the outline.
        text = outline(whole, JSON, settings, kept_depth=2) if is_large else bytes(whole)
        if next(islice(_NAME_MEMBER.finditer(text), _NAMES_A_FEATURE * most, None), None):
            raise too_many_features(most)
        request: InferRequest = JSON.decode(text, InferRequest)
        if JSON.may_repeat(text):
            JSON.refuse_repeats(text, levels=3)
        if is_large:
            put_arrays_back(request, whole, JSON)
        self.parameters = request.parameters or InferParameters()
        self._id, self._settings = request.id, settings
        self._tensors = _tensors(request.inputs, packed)
        self._tables = [name for name in self._tensors if ":" not in name]
        if len(self._tables) > most:
            raise too_many_features(most)
        self._check_inputs()
        self._as_bytes = self._choose_outputs(request.outputs or [])

    @property
    def as_text(self) -> bool:
        return not all(self._as_bytes.values())

    @property
    def timeout_seconds(self) -> float | None:
        if self.parameters.timeout_ms is not None:
            return self.parameters.timeout_ms / 1e3
        return self.parameters.timeout / 1e6 or None

    def bind(self, engine: EngineState) -> list[Feature]:
        arrays, features = ArrayReader(JSON, self._settings), []
        for name in self._as_bytes:
            keys, table = self._tensors[name], engine.table(name)
            lengths, weights = (self._tensors.get(f"{name}:{of}") for of in ("lengths", "weights"))
            arrays.count_values(4 * (lengths or keys).size * table.spec.dim, keys.field)
            feature = Feature(
                keys.field,
                table,
                keys.keys(table.spec.key, arrays, self._settings.max_key_bytes),
                lengths.lengths(arrays) if lengths else None,
                weights.weights(arrays) if weights else None,
                self.parameters.combiner,
                on_missing=self.parameters.on_missing,
            )
            features.append(feature)
        return features

    def encode(self, found: Found) -> tuple[bytes, int | None]:
        """The body and, if tensors follow its JSON, the length of that."""
        outputs, packed = [], []
        for (name, as_bytes), (values, _) in zip(
            self._as_bytes.items(), found.outputs, strict=True
        ):
            rows = self._tensors.get(f"{name}:lengths") or self._tensors[name]
            shape, flat = [*rows.shape, values.shape[1]], values.ravel()
            output: dict[str, Any] = {"name": name, "datatype": "FP32", "shape": shape}
            if as_bytes:
                output["parameters"] = {"binary_data_size": flat.nbytes}
                packed.append(flat.data)
            else:
                output["data"] = json_numbers(flat)
            outputs.append(output)
        reply = {
            "model_name": found.engine,
            "id": self._id or "",
            "parameters": {"version": found.version},
            "outputs": outputs,
        }
        text = JSON.encode(reply)
        return (b"".join([text, *packed]), len(text)) if packed else (text, None)

    def _check_inputs(self) -> None:
        totals = {"": 0, ":lengths": 0, ":weights": 0}
        for name, tensor in self._tensors.items():
            table = name.partition(":")[0]
            role = name.removeprefix(table)
            if role not in totals:
                rule = "An input is named <table>, <table>:lengths or <table>:weights"
                raise Invalid("invalid_field", f"{rule}, not {quoted(name)}.", tensor.field)
            needed = f"{table}:lengths" if role == ":weights" else table
            if needed not in self._tensors:
                rule = f"The input {quoted(name)} needs the input {quoted(needed)}. Add it."
                raise Invalid("invalid_field", rule, tensor.field)
            totals[role] += tensor.size
        if max(totals.values()) > self._settings.max_keys:
            raise too_many_keys(self._settings.max_keys, "keys or bags")

    def _choose_outputs(self, outputs: list[InferOutput]) -> dict[str, bool]:
        """Each output's name, and whether it goes as bytes."""
        default = self.parameters.binary_data_output
        chosen = {} if outputs else dict.fromkeys(self._tables, default)
        for output in outputs:
            if output.name not in self._tables:
                rule = f"The output {quoted(output.name)} needs an input of keys with that name."
                raise Invalid("invalid_field", rule, "outputs")
            if output.name in chosen:
                rule = f"The output {quoted(output.name)} comes twice. Remove one."
                raise Invalid("invalid_field", rule, "outputs")
            as_bytes = output.parameters.binary_data if output.parameters else None
            chosen[output.name] = default if as_bytes is None else as_bytes
        return chosen


def _split(body: bytes, json_length: bytes | None) -> tuple[memoryview, memoryview]:
    length = len(body)
    if json_length is not None:
        if not re.fullmatch(rb"\d{1,18}", json_length) or int(json_length) > length:
            raise Undecodable(
                "undecodable",
                f"Inference-Header-Content-Length is {quoted(json_length.decode('latin-1'))}. It "
                f"must count the bytes of the JSON, and the whole body has {length:,}.",
            )
        length = int(json_length)
    return memoryview(body)[:length], memoryview(body)[length:]


def _tensors(inputs: list[InferInput], packed: memoryview) -> dict[str, Tensor]:
    sizes = [sent.parameters.binary_data_size if sent.parameters else None for sent in inputs]
    if sum(filter(None, sizes)) != len(packed):
        rule = f"The inputs' binary_data_size must sum to the {len(packed):,} bytes after the JSON."
        raise Invalid("wrong_shape", rule, "inputs")
    tensors: dict[str, Tensor] = {}
    for sent, size in zip(inputs, sizes, strict=True):
        if sent.name in tensors:
            rule = f"The input {quoted(sent.name)} comes twice. Join the two."
            raise Invalid("invalid_field", rule, "inputs")
        tensors[sent.name] = Tensor(sent, None if size is None else packed[:size])
        packed = packed[size or 0 :]
    return tensors
