"""Makes a new engine from what another one was at a retained version."""

from collections.abc import Callable

from app.store.encoding.records import Saved, engine_of
from app.store.journal.chain import OffTheJournal
from app.store.journal.replies import Idempotency, Reply
from app.store.operations import Task
from app.store.recovery.rebuild import Rebuilder
from app.store.store import Store
from app.store.writing.plan import Outcome, Plan
from tpu.engine.bounds import now_microseconds, restart_ttl
from tpu.engine.catalog import Catalog
from tpu.engine.changes import AdoptTables
from tpu.engine.copier import TableCopy
from tpu.engine.spec import check_name
from tpu.errors import Conflict, NotFound, StartupError, Unavailable, quoted

_TRIES = 3


def engine_behind(store: Store, source: str) -> str:
    """Ask when the request arrives: an alias may move while the restore waits its turn."""
    store.catch_up()
    with store.catalog.lock.reading():
        return store.catalog.engine_name(source)


def restore(
    store: Store,
    task: Task,
    *,
    name: str,
    source: str,
    behind: str,
    version: int,
    reply: Callable[[Outcome], Reply],
    idempotency: Idempotency | None,
) -> Reply:
    """The new engine's rows are saved again, so that it depends on no older snapshot."""
    catalog = store.catalog
    with catalog.lock.reading():
        check_unused(catalog, name)
    # A name that is an alias now may have been an engine's own then.
    candidates = dict.fromkeys([behind, source])
    scratch = Catalog(catalog.node)
    try:
        for candidate in candidates:
            _rebuild(store, task, scratch, candidate, version)
            if engine := scratch.find(candidate):
                break
        else:
            message = f"There was no engine {quoted(source)} at version {version}."
            raise NotFound("engine_not_found", message, "engine")
        with store.new_folder(task) as folder:
            stored = {n: folder.save_table(TableCopy(table)) for n, table in engine.tables.items()}

            def plan() -> Plan:
                check_unused(catalog, name)
                now = now_microseconds()
                for table_name, table in engine.tables.items():
                    stored[table_name].loaded_at = now
                    restart_ttl(table, now)
                change = AdoptTables(name, engine.tables, engine.label)
                return Plan(change, reply, Saved(folder, stored))

            return store.commit_load(plan, folder, task, idempotency)
    finally:
        scratch.clear()


def check_unused(catalog: Catalog, name: str) -> None:
    check_name(name)
    if catalog.find(name):
        message = f"'{name}' exists, and a restore makes a new engine. Choose another name."
        raise Conflict("name_taken" if name in catalog.aliases else "engine_exists", message)


def _rebuild(store: Store, task: Task, scratch: Catalog, source: str, version: int) -> None:
    for _ in range(_TRIES):
        try:
            _replay(store, task, scratch, source, version)
            return
        except OffTheJournal:
            continue  # Another snapshot may still lead to this version.
        except StartupError as error:
            raise Conflict("data_damaged", str(error)) from error
    message = f"The history behind version {version} was collected meanwhile. Retry."
    raise Unavailable("behind", message)


def _replay(store: Store, task: Task, scratch: Catalog, source: str, version: int) -> None:
    rebuilder = Rebuilder(scratch, store.journal, store.files, task.progress, source)
    position = rebuilder.load_base(version)
    while position.version < version:
        with store.database.reading() as sql:
            entries = store.journal.page_after(sql, position)
        for entry in entries[: version - position.version]:
            if engine_of(entry.body) == source:
                with rebuilder.prepared(entry) as prepared:
                    scratch.apply(prepared, entry.position.version)
            position = entry.position
        task.check()
