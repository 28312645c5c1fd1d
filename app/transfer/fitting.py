"""The spec and step count that a table has after an import, and what of the file is left out."""

from typing import Any

from app.formats import Contents
from app.transfer.options import TableImport
from app.validation import validated
from tpu.engine.spec import TableSpec
from tpu.errors import Invalid

_FOR_NEW_TABLES = ("key", "dtype", "placement")


class Fitting:
    """`existing` and `steps` are the table's. With `merges`, its rows stay beside the file's."""

    def __init__(
        self,
        name: str,
        options: TableImport,
        existing: TableSpec | None,
        steps: int,
        *,
        merges: bool,
    ) -> None:
        self.warnings: list[str] = []
        self._name, self._options, self._merges = name, options, merges
        self._existing, self._steps = existing, steps

    def spec_for(self, contents: Contents) -> TableSpec:
        dim, existing = contents.row_format.dim, self._existing
        asked = self._options.model_dump(include=set(_FOR_NEW_TABLES), exclude_none=True)
        if existing is None:
            fields: dict[str, Any] = contents.spec.model_dump() if contents.spec else {"dim": dim}
            fields |= asked | {"key": contents.key}
            if fields.get("dtype", "float32") != "float32" and fields.pop("optimizer", None):
                self.warnings.append("The file's optimizer was left out: it needs float32.")
        else:
            if dim != existing.dim:
                raise Invalid(
                    "wrong_shape",
                    f"The file's rows have {dim} numbers, and table '{self._name}' has dim "
                    f"{existing.dim}. Import into another table, or delete this one first.",
                )
            fields = existing.model_dump()
            self.warnings += [
                f"{name}={value} was ignored: the table keeps its {name}, {fields[name]}."
                for name, value in asked.items()
                if value != fields[name]
            ]
        if contents.key == "index":
            if not contents.rows and not self._merges:
                raise Invalid("invalid_file", "The file has no rows, and an index table needs one.")
            fields["rows"] = max(contents.rows or 0, fields["rows"] if self._merges else 0)
        else:
            fields["rows"] = None
        return validated(TableSpec, fields).with_defaults(self._name)

    def steps_for(self, contents: Contents, *, resumes: bool) -> int:
        """Warns of whatever part of an export's training is left out."""
        if not resumes:
            if self._existing and contents.spec and contents.spec.optimizer:
                self.warnings.append(
                    "The file's optimizer state was left out: the table has no optimizer of "
                    "that type."
                )
            return self._steps if self._options.mode == "upsert" else 0
        if self._merges and contents.steps != self._steps:
            self.warnings.append(
                f"The file's step count, {contents.steps:,}, was left out: an upsert keeps the "
                f"table's, {self._steps:,}."
            )
        return contents.steps
