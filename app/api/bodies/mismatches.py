"""msgspec's report of a body that does not fit its type, as an error that says what would."""

import re
from typing import Any

from msgspec import ValidationError, inspect

from tpu.errors import Invalid, quoted

_PLACE = re.compile(r" - at (?:`key` in )?`\$")
_POSITION = re.compile(r"^\[(\d+)\]")
_UNKNOWN = re.compile(r"Object (contains unknown|missing required) field `(.*)`", re.DOTALL)
_STEP = re.compile(r"\.\w+|\[[^]]*\]")


def reworded(error: ValidationError, kind: Any, field: str, first: int = 0) -> Invalid:
    """`field` is where the value of type `kind` lies in the body, from item `first` on."""
    cause, path = str(error), ""
    if cause.endswith("`") and (place := _PLACE.search(cause)):
        cause, path = cause[: place.start()], cause[place.end() : -1]
    if first:
        path = _POSITION.sub(lambda position: f"[{first + int(position[1])}]", path)
    field = f"{field}{path}".lstrip(".")
    if named := _UNKNOWN.fullmatch(cause):
        field = f"{field}.{named[2]}".lstrip(".")
        if named[1] == "missing required":
            return Invalid("invalid_field", f"{field} is required.", field)
        message = f"{quoted(named[2])} is not a field here. Remove it.{_choices(kind, path)}"
        return Invalid("unknown_field", message, field)
    code = "not_finite" if cause == "Number out of range" else "invalid_field"
    message = f"{field or 'The body'} is not valid: {cause[:300]}.{_choices(kind, path)}"
    return Invalid(code, message, field or None)


def _choices(kind: Any, path: str) -> str:
    """A sentence that lists what may stand at the path, if that is a closed set."""
    expected = _required(inspect.type_info(kind))
    for step in _STEP.findall(path):
        match expected:
            case inspect.StructType(fields=fields):
                named = (field.type for field in fields if f".{field.name}" == step)
                expected = _required(next(named, inspect.AnyType()))
            case inspect.DictType(value_type=inner) | inspect.ListType(item_type=inner):
                expected = _required(inner)
    match expected:
        case inspect.LiteralType(values=values):
            return f" Use one of {', '.join(map(repr, values))}."
        case inspect.StructType(fields=fields):
            return f" The fields are {', '.join(field.name for field in fields)}."
    return ""


def _required(expected: inspect.Type) -> inspect.Type:
    """Without its description, and without the `None` that makes it optional."""
    match expected:
        case inspect.Metadata(type=inner) | inspect.UnionType(types=(inner, inspect.NoneType())):
            return _required(inner)
    return expected
