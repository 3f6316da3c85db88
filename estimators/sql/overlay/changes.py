"""Following the statements that create, change or drop a relation, into the overlay."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.base import reachable
from kapso_cost.estimators.interface import Name
from kapso_cost.estimators.sql.overlay.entries import (
    Absent,
    Changed,
    Contents,
    Created,
    Entry,
    FromOtherFile,
    Query,
    Stored,
    Table,
    View,
    first_state,
    stored_view,
)
from kapso_cost.estimators.sql.overlay.state import State, Work
from kapso_cost.estimators.sql.reading.alters import as_alter
from kapso_cost.estimators.sql.reading.creates import (
    Create,
    as_query,
    layout_of,
    query_in,
    sort_of,
    typed,
    with_names,
)
from kapso_cost.estimators.sql.reading.kinds import require_one_statement
from kapso_cost.estimators.sql.reading.names import column_name, name_at, name_of
from kapso_cost.estimators.sql.reading.parsing import parse
from kapso_cost.estimators.sql.reading.routines import words_of
from kapso_cost.estimators.sql.reading.tokens import Sql, compose, find, items, outline, starting
from kapso_cost.estimators.sql.reading.writes import Write, work_of, writes_inside


def follow_create(state: State, create: Create, must_parse: bool) -> None:
    if not create.name or create.name[0].word == "IDENTIFIER":
        raise CannotPriceError("the name of what it creates is not known")
    written, name = name_of(create.name, state.traits), name_for(state, create)
    query = state.query(as_query(create.query, state.traits))
    parsed = parse(query.text.sql, state.traits)
    if not parsed and must_parse and not create.declared:
        raise CannotPriceError("sqlglot cannot parse its query")
    if create.runs or not (parsed or create.declared):
        state.work.append(Work(query, create.runs, create.runs))
    if create.kind == "dynamic table":
        state.notes.append("A dynamic table is priced as one refresh, however often it has one.")
    if create.if_missing and state.overlay.now.exists(name):
        return
    if create.runs:
        record_writes(state, writes_inside(create.query))
    text = replace(query.text, sql=with_names(query.text.sql, create.names, state.traits))
    is_temporary = create.is_temporary or len(name) == 1
    entry: Entry
    if create.kind == "view":  # a temporary one may read the stored table that it hides
        hides = parsed and any(table.name == written for table in parsed.tables)
        entry = View(text, is_temporary, query.version if hides else None)
    else:
        columns = tuple(_with_known_type(state, column) for column in create.declared)
        declared = typed(columns, state.traits) or None
        contents = Created(Query(text, query.version), create.is_empty, declared)
        entry = Table(contents, create.layout, is_temporary, create.kind)
    state.overlay.put(name, entry)
    if create.parent:
        _attach(state, name, state.resolve(create.parent))


def follow_write(state: State, sql: Sql, write: Write) -> None:
    require_one_statement(write.unplanned)
    state.charge(sql, stores_rows=write.verb == "INSERT")
    record_writes(state, [*writes_inside(sql), write])


def record_writes(state: State, writes: Iterable[Write]) -> None:
    """Record what the writes of one statement change. None of them sees another's rows."""
    found = [(state.resolve(write.target), _change_by(state, write)) for write in writes]
    for name, change in found:
        if name[-1].upper() in state.routines.triggers:
            raise CannotPriceError(
                f"no plan shows the work of the candidate's trigger on {name[-1]}"
            )
        if change.added:
            _add_rows(state, reachable([name], partial(_tables_under, state)), change)
        else:
            _change(state, name, partial(_after, change))


def _change_by(state: State, write: Write) -> Changed:
    added = state.query(as_query(work_of(write), state.traits)) if write.adds_rows else None
    into = tuple(column_name(column[0], state.traits) for column in write.columns)
    into = into if write.verb == "INSERT" else ()
    change = Changed(Stored(()), write.verb, added, write.listed_rows, into)
    return replace(change, is_exact=write.is_plain_insert, replaces=write.is_upsert)


def _after(change: Changed, before: Contents) -> Changed:
    """Rows that are added straight after a `DELETE` are taken to replace the deleted ones."""
    refills = isinstance(before, Changed) and before.verb in ("DELETE", "TRUNCATE")
    return replace(change, before=before, replaces=change.replaces or refills)


def _add_rows(state: State, tables: list[Name], change: Changed) -> None:
    """Add rows to the first table, and as many to the others and to each partition's parent."""
    name, *others = reachable(tables, partial(_parent, state))
    _change(state, name, partial(_after, change))
    shared = replace(change, verb=f"write to {name[-1]}", into=(), is_exact=False)
    for other in others:
        _change(state, other, partial(_after, shared))
    state.filled.update([name, *others])


def _parent(state: State, name: Name) -> Iterable[Name]:
    entry = state.overlay.now.get(name)
    parents = [entry.parent] if isinstance(entry, Table) and entry.parent else []
    return filter(state.overlay.now.exists, parents)


def _tables_under(state: State, name: Name) -> Iterable[Name]:
    """Where added rows may go: to any of a table's partitions, or to a view's first table."""
    now = state.overlay.now
    if isinstance(entry := now.get(name), Table) and entry.partitions:
        return filter(now.exists, entry.partitions)
    if isinstance(entry, Table) and isinstance(first := first_state(entry.contents), Created):
        text = first.query.text if entry.kind == "view" else None  # a view that was written to
    else:
        text = entry.text if isinstance(entry, View) else stored_view(state.session, name)
    if not text or not (parsed := parse(text.sql, state.traits)):
        return []
    source = find(text.sql, "FROM")
    tables = [each for each in parsed.tables if each.start > source] or parsed.tables
    return filter(now.exists, (now.resolve(each.name, text.scope) for each in tables[:1]))


def _attach(state: State, partition: Name, parent: Name) -> None:
    part, whole = _as_entry(state, partition), _as_entry(state, parent)
    if isinstance(part, Table) and isinstance(whole, Table):
        state.overlay.put(partition, replace(part, parent=parent))
        state.overlay.put(parent, replace(whole, partitions=(*whole.partitions, partition)))


def follow_truncate(state: State, sql: Sql) -> None:
    for name in listed_after(state, sql, "TRUNCATE( TABLE)?( IF EXISTS)?( ONLY)?"):
        _change(state, name, lambda old: Changed(old, "TRUNCATE"))


def follow_index(state: State, sql: Sql, table: Sql, keys: Sql) -> None:
    name = state.resolve(table)
    entry, stored = state.overlay.now.get(name), state.session.describe(name)
    is_kept = not entry or (
        isinstance(entry, Table) and first_state(entry.contents) == Stored(name)
    )
    has_one = is_kept and stored and column_name(keys[0], state.traits) in stored.layout
    if has_one and find(sql, "IF NOT EXISTS") < len(sql) and not state.dropped_indexes:
        state.notes.append(f"An index on {name[-1]} is taken to exist, as one starts with its key.")
    else:
        state.charge(sort_of(table, keys))
    # Indexes on the same keys differ if their method or their WHERE does.
    method, where = sql[find(sql, "USING") :][1:2], sql[find(sql, "WHERE") :]
    _lay_out(
        state, name, {layout_of("INDEX", keys + method * (outline(method) != "BTREE") + where)}
    )
    state.dropped_indexes = max(state.dropped_indexes - 1, 0)


def follow_drop(state: State, sql: Sql) -> None:
    if starting(sql, "DROP INDEX"):
        state.dropped_indexes += len(items(sql))
        state.notes.append("It drops an index, which a later read may still be planned with.")
    for name in listed_after(state, sql, r"DROP( \w+)? (TABLE|VIEW)( IF EXISTS)?"):
        entry = state.overlay.now.get(name)
        is_temporary = isinstance(entry, Table | View) and entry.is_temporary
        state.overlay.put(name, None if is_temporary else Absent())


def follow_alter(state: State, sql: Sql) -> None:
    alter = as_alter(sql, state.traits)
    name = state.resolve(alter.table)
    for work in () if alter.layout else alter.work:  # a key may be on a new column
        state.charge(work)
    if alter.new_columns or alter.old_columns:
        added, dropped = alter.new_columns, alter.old_columns
        _change(
            state, name, lambda old: Changed(old, "ALTER", new_columns=added, old_columns=dropped)
        )
    _lay_out(state, name, alter.layout)
    for work in alter.work if alter.layout else ():
        state.charge(work)
    if alter.attaches:
        rows = state.query(compose("SELECT * FROM {}", alter.attaches))
        _add_rows(state, [name], Changed(Stored(()), "ATTACH", rows))
        _attach(state, state.resolve(alter.attaches), name)
    if alter.swaps_with:
        other = state.resolve(alter.swaps_with)
        ours, theirs = _as_entry(state, name), _as_entry(state, other)
        state.overlay.put(name, theirs)
        state.overlay.put(other, ours)
    elif new := name_of(alter.new_name, state.traits):
        _rename(state, name, name[: -len(new)] + new)
    elif schema := name_of(alter.new_schema, state.traits):
        _rename(state, name, (name[0], schema[-1], name[-1]))


def follow_refresh(state: State, sql: Sql) -> None:
    for name in listed_after(state, sql, "REFRESH MATERIALIZED VIEW( CONCURRENTLY)?"):
        entry = state.overlay.now.get(name)
        contents = entry.contents if isinstance(entry, Table) else None
        contents = contents.contents if isinstance(contents, FromOtherFile) else contents
        if isinstance(contents, Created):
            query = Query(contents.query.text, state.overlay.now)
            state.work.append(Work(query, stores_rows=True))
            state.filled.add(name)
            state.overlay.put(name, Table(Created(query), kind="materialized view"))
        elif (stored := state.session.describe(name)) and stored.query:
            state.charge(query_in(stored.query, state.traits), stores_rows=True)
        else:
            raise CannotPriceError(f"{name[-1]} is not a materialized view")


def name_for(state: State, create: Create) -> Name:
    """The full name of what is created, or one part where temporary tables are kept apart."""
    written = name_of(create.name, state.traits)
    if create.is_temporary and state.traits.temporary_schemas:
        return written[-1:]
    if len(written) == 2:  # whose first part may be a schema or a database
        return state.resolve(create.name)
    return state.overlay.now.candidates(written, state.scope)[0]


def _rename(state: State, old: Name, new: Name) -> None:
    entry = _as_entry(state, old)
    state.overlay.put(old, Absent())
    state.overlay.put(new, entry)


def _change(state: State, name: Name, change: Callable[[Contents], Contents]) -> None:
    """Record a change to a table. A view is taken for a table that holds its rows."""
    table = _as_entry(state, name)
    if isinstance(table, View):
        contents = Created(table.query_at(state.overlay.now))
        table = Table(contents, is_temporary=table.is_temporary, kind="view")
    state.overlay.put(name, replace(table, contents=change(table.contents)))


def _lay_out(state: State, name: Name, layout: set[str]) -> None:
    if layout and isinstance(table := state.overlay.now.get(name), Table):
        state.overlay.put(name, replace(table, layout=table.layout | layout))


def _as_entry(state: State, name: Name) -> Table | View:
    entry = state.overlay.now.get(name)
    return entry if isinstance(entry, Table | View) else Table(Stored(name))


def listed_after(state: State, sql: Sql, head: str) -> list[Name]:
    """The full names of the relations that are listed after `head`."""
    listed = items(sql[start:]) if (start := starting(sql, head)) else []
    return [state.resolve(name_at(item, 0)) for item in listed]


def _with_known_type(state: State, column: Sql) -> Sql:
    name = name_at(column, 1)
    known = state.routines.types.get(words_of(name)[-1])
    return column[:1] + known + column[1 + len(name) :] if known else column
