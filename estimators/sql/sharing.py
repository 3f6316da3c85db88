"""The other tables that gain rows when one does: those under a view, and partitions."""

from collections.abc import Callable, Iterable

from kapso_cost.estimators.sql.creates import as_create
from kapso_cost.estimators.sql.overlay import Created, Place, Table, Text, View, first_state
from kapso_cost.estimators.sql.parsing import parse
from kapso_cost.estimators.sql.splitting import split
from kapso_cost.estimators.sql.state import State
from kapso_cost.estimators.sql.tokens import find
from kapso_cost.estimators.values import Name


def sharing_rows(state: State, name: Name) -> list[Name]:
    """The other tables that may hold the rows added to this one. Any partition may get all."""
    below = _reached(state, [name], lambda each: _below(state, each))
    return _reached(state, below, lambda each: _above(state, each))[1:]


def ancestors(state: State, name: Name) -> list[Name]:
    return _reached(state, [name], lambda each: _above(state, each))[1:]


def _reached(state: State, names: list[Name], step: Callable[[Name], Iterable[Name]]) -> list[Name]:
    found = list(names)
    for name in found:
        found += [
            each for each in step(name) if each not in found and state.overlay.now.exists(each)
        ]
    return found


def _above(state: State, name: Name) -> list[Name]:
    entry = state.overlay.now.get(name)
    return [entry.parent] if isinstance(entry, Table) and entry.parent else []


def _below(state: State, name: Name) -> list[Name]:
    entry = state.overlay.now.get(name)
    if isinstance(entry, Table) and entry.partitions:
        return list(entry.partitions)
    if not (text := _view_text(state, name)) or not (parsed := parse(text.sql, state.traits)):
        return []
    source = find(text.sql, "FROM")
    table = next((each for each in parsed.tables if each.start > source), None)
    tables = [table] if table else parsed.tables[:1]
    return [state.overlay.now.resolve(each.name, text.place) for each in tables]


def _view_text(state: State, name: Name) -> Text | None:
    entry = state.overlay.now.get(name)
    if isinstance(entry, View):
        return entry.text
    if isinstance(entry, Table) and isinstance(first := first_state(entry.contents), Created):
        return first.query.text if entry.kind == "view" else None  # one that was written to
    stored = state.session.describe(name)
    if not (stored and stored.kind == "view"):
        return None
    sql = next((sql for _, sql in split(stored.query, state.traits)), ())
    create = as_create(sql)
    return Text(create.query if create else sql, Place(path=((name[0], name[1]),)))
