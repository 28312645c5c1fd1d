"""Checks a decoded update against an engine's specs, and gives each table's plan."""

from collections.abc import Callable
from typing import TypeAlias

from app.api.bodies import requests
from app.api.bodies.arrays import ArrayReader
from app.api.bodies.binding import bind_feature, check_in_table
from app.api.bodies.decoding import learning_rates
from app.api.bodies.encodings import Encoding
from app.settings import Settings
from tpu.engine import bags
from tpu.engine.bounds import now_microseconds
from tpu.engine.catalog import Catalog
from tpu.engine.changes import WriteRows
from tpu.engine.keys import Keys
from tpu.engine.pending import Pending
from tpu.engine.plan_rows import TablePlan, TableUpdate
from tpu.engine.rows import Rows
from tpu.engine.state import EngineState
from tpu.engine.table import Table
from tpu.errors import Conflict, Invalid

Plans: TypeAlias = dict[str, TablePlan]


def engine_to_update(catalog: Catalog, name: str, request: requests.UpdateRequest) -> EngineState:
    engine = catalog.resolve(name)
    if request.gradients and engine.name != name:
        raise Conflict(
            "gradients_to_alias",
            f"'{name}' is an alias, now of '{engine.name}', and may have moved since the rows "
            "were read. Send gradients to the engine that the lookup's reply named.",
            "gradients",
        )
    return engine


def bind_update(
    request: requests.UpdateRequest,
    encoding: Encoding,
    settings: Settings,
    engine: EngineState,
    check_room: Callable[[int], None] | None = None,
) -> Plans:
    """Reads only the engine's specs, so any thread may do it."""
    deletes, upserts = request.delete or {}, request.upsert or {}
    gradients, rates = request.gradients or {}, learning_rates(request, encoding)
    arrays = ArrayReader(encoding, settings, check_room)
    updates: dict[str, TableUpdate] = {}

    def update_of(name: str, field: str) -> TableUpdate:
        return updates.setdefault(name, TableUpdate(engine.table(name, field)))

    for name, delete in deletes.items():
        update = update_of(name, f"delete.{name}")
        update.delete = _keys(delete, update.table, f"delete.{name}.keys", arrays)
    for name, upsert in upserts.items():
        update = update_of(name, f"upsert.{name}")
        update.upsert = _upserted(upsert, update.table, f"upsert.{name}", arrays)
    for name, gradient in gradients.items():
        feature = bind_feature(gradient, name, f"gradients.{name}", engine, arrays)
        table_name = name if gradient.table is None else gradient.table
        _check_trainable(table_name, feature.table, feature.field)
        shape = feature.output_rows, feature.table.spec.dim
        values = arrays.rows(gradient.values, *shape, f"{feature.field}.values")
        update_of(table_name, feature.field).gradients.append((feature, values))
    for name, rate in rates.items():
        field = f"learning_rates.{name}"
        _check_trainable(name, engine.table(name, field), field)
        if name in updates:
            updates[name].learning_rate = rate

    plans = {name: TablePlan(name, update) for name, update in updates.items()}
    for plan in plans.values():
        arrays.count_values(plan.most_value_bytes, "gradients" if gradients else "upsert")
    return plans


def written_rows(engine: EngineState, plans: Plans, pending: Pending) -> WriteRows:
    """For the writer."""
    now = now_microseconds()
    return WriteRows(engine.name, {name: plan.write(now, pending) for name, plan in plans.items()})


def _keys(
    sent: requests.Delete | requests.Upsert, table: Table, field: str, arrays: ArrayReader
) -> Keys:
    keys = arrays.keys(sent.keys, table.spec.key, field)
    check_in_table(keys, table, field)
    return keys


def _upserted(sent: requests.Upsert, table: Table, field: str, arrays: ArrayReader) -> Rows:
    keys, dim = _keys(sent, table, f"{field}.keys", arrays), table.spec.dim
    values = arrays.rows(sent.values, len(keys), dim, f"{field}.values")
    stored = table.format.encode(values)
    if stored is not values and (at := bags.first_not_finite(table.format.decode(stored))) >= 0:
        raise Invalid(
            "not_finite",
            f"Row {at // dim}, which reaches {abs(values[at // dim]).max()}, overflows "
            f"{table.spec.dtype}. Scale it down, or use a wider dtype.",
            f"{field}.values[{at // dim}][{at % dim}]",
        )
    return Rows(keys, stored)


def _check_trainable(name: str, table: Table, field: str) -> None:
    if table.spec.optimizer is None:
        rule = f"Table '{name}' has no optimizer, so it takes no gradients. PATCH one in."
        raise Invalid("no_optimizer", rule, field)
