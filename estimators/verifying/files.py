"""A folder of SQL files at two refs, as two `ProjectAtRef`s."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kapso_cost.contract.errors import NothingToPriceError
from kapso_cost.estimators.sql.creates import as_create, as_index
from kapso_cost.estimators.sql.files import find_files, patterns
from kapso_cost.estimators.sql.folder import File, follow_folder
from kapso_cost.estimators.sql.kinds import Kind
from kapso_cost.estimators.sql.overlay import (
    Created,
    Entry,
    Moment,
    Overlay,
    Query,
    Table,
    Text,
    View,
)
from kapso_cost.estimators.sql.parsing import parse
from kapso_cost.estimators.sql.script import Script
from kapso_cost.estimators.sql.session import Session
from kapso_cost.estimators.sql.tokens import STRING, Sql, outline, shown, starting
from kapso_cost.estimators.sql.writes import as_write, is_query
from kapso_cost.estimators.values import Name
from kapso_cost.estimators.verifying.chance import doubts_about
from kapso_cost.estimators.verifying.lineage import DefiningRewriter
from kapso_cost.estimators.verifying.project import (
    Effect,
    ItemAtRef,
    ProjectAtRef,
    Sides,
    named_by,
    noting_others,
    result_of,
)
from kapso_cost.estimators.warehouse import Warehouse

_PLAIN_TEMPORARY = r"CREATE( OR REPLACE)? TEMP\w* (TABLE|VIEW) \S+ AS|INTO TEMP\w*( TABLE)? \S+"
_OF_THE_SESSION = (Kind.SETUP, Kind.SETTING, Kind.VARIABLE, Kind.COMMIT, Kind.RESET_ALL)


@dataclass(frozen=True)
class _Step:
    """A statement, with the queries that it runs and the entries that it leaves."""

    line: int
    kind: Kind
    sql: Sql
    queries: Sequence[Query]
    entries: Mapping[Name, Entry | None]

    @property
    def is_query(self) -> bool:
        is_one = self.kind is Kind.OTHER and is_query(self.sql) and len(self.queries) == 1
        return is_one and not as_write(self.sql) and not as_create(self.sql)


@contextlib.contextmanager
def read_folders(
    warehouse: Warehouse, base: Path | None, root: Path, changed: Sequence[str]
) -> Iterator[Sides]:
    """`changed` has the path of every file that differs between the two folders."""
    with contextlib.closing(Session(warehouse)) as session:
        session.connect()
        definitions = DefiningRewriter(session)
        theirs = _project(definitions, base, changed) if base else ProjectAtRef()
        yield Sides(definitions, theirs, _project(definitions, root, changed))


def _project(definitions: DefiningRewriter, root: Path, changed: Sequence[str]) -> ProjectAtRef:
    warehouse = definitions.session.warehouse
    try:
        names, excluded = find_files(root, warehouse.files, patterns(warehouse.exclude))
    except NothingToPriceError:
        return ProjectAtRef()
    files = follow_folder(definitions.session, root, names) if names else {}
    others = sorted(set(changed) - {*names, *excluded})
    items = {name: _item(definitions, file, others) for name, file in files.items()}
    doubts: dict[Name, str] = {}
    for name, file in files.items():
        if items[name].doubts:
            doubts |= dict.fromkeys(file.leaves(), f"in {name}, {items[name].doubts[0]}")
        doubts |= {key: f"{name} changes {key[-1]}, which it reads" for key in _meddled_with(file)}
    for name in set(excluded) & set(changed):
        items[name] = ItemAtRef(problem="it is excluded, and has changed")
    return ProjectAtRef(items, doubts, noting_others(p for p in others if (root / p).exists()))


def _item(definitions: DefiningRewriter, file: File, changed: Sequence[str]) -> ItemAtRef:
    if file.problem:
        return ItemAtRef(problem=file.problem)
    overlay = Overlay(definitions.session, file.script.overlay.outside)
    script = Script(overlay, file.script.routines.copy(), lambda _: True)
    steps = [_follow(script, line, sql) for line, sql in file.statements]
    queries = [step.queries[0] for step in steps if step.is_query]
    strings = {t.text.strip("'") for step in steps for t in step.sql if t.word == STRING}
    for path in named_by(strings, changed):
        return ItemAtRef(problem=f"it may read {path}, which has changed")
    results: dict[Name | int, Query] = dict(enumerate(queries, 1))
    for name in File(file.statements, script).leaves():
        results[name] = result_of(name, overlay.now)
    compared = {text for query in results.values() for text in definitions.trace(query).texts}
    effects = [effect for step in steps if (effect := _effect(definitions, step, compared))]
    doubts = [doubt for step in steps for doubt in doubts_about(step.kind, step.sql, script)]
    doubts += [doubt for name in results for doubt in _on_temporary(name, overlay.now)]
    return ItemAtRef(results, effects, doubts)


def _on_temporary(name: Name | int, moment: Moment) -> Iterator[str]:
    """A view gives its rows later, when the session's temporary tables have gone."""
    if not isinstance(name, int) and isinstance(view := moment.get(name), View):
        parsed = parse(view.text.sql, moment.overlay.session.traits)
        for table in parsed.tables if parsed else ():
            read = moment.get(moment.resolve(table.name, view.text.place))
            if isinstance(read, Table | View) and read.is_temporary:
                yield f"the view {name[-1]} reads {table.name[-1]}, which is temporary"


def _follow(script: Script, line: int, sql: Sql) -> _Step:
    overlay = script.overlay
    work, version = len(script.work), len(overlay.log)
    script.follow_all([(line, sql)])
    queries = [each.query for each in script.work[work:]]
    entries = {name: overlay.now.get(name) for name in overlay.log[version:]}
    return _Step(line, *script.statements[-1], queries, entries)


def _effect(definitions: DefiningRewriter, step: _Step, compared: set[Text]) -> Effect | None:
    """What a statement does that no result shows. None if there is nothing."""
    sql, what = step.sql, f"the statement on line {step.line}, {shown(step.sql)},"
    names = frozenset(step.entries)
    if step.is_query:
        return Effect("a query", what=what, touches=frozenset())
    if step.kind is Kind.DROP and names and not any(step.entries.values()):  # temporary ones
        return None
    create = as_create(sql) if step.kind is Kind.OTHER else None
    if create and not create.is_empty and compared & set(map(_text_of, step.entries.values())):
        in_query = set(map(id, create.query))  # in a SELECT INTO, they stand on both sides
        head = tuple(token for token in sql if id(token) not in in_query)
        if re.fullmatch(_PLAIN_TEMPORARY, outline(head)):
            return None
        return Effect(_words(head), what=what, touches=names)
    if step.kind in (Kind.DROP, Kind.UPKEEP, Kind.ALTER) or as_index(sql):
        is_known = names and step.kind is not Kind.ALTER
        return Effect(_words(sql), what=what, touches=names if is_known else None)
    unseen = [query for query in step.queries if query.text not in compared]
    inputs = tuple(definitions.trace(query).digest for query in unseen)
    is_local = not unseen and (step.kind in _OF_THE_SESSION or starting(sql, "BEGIN|START"))
    return Effect(_words(sql), inputs, what, frozenset() if is_local else None)


def _words(sql: Sql) -> tuple[str, ...]:
    return tuple(token.text for token in sql)


def _text_of(entry: Entry | None) -> Text | None:
    if isinstance(entry, Table) and isinstance(entry.contents, Created):
        return entry.contents.query.text
    return entry.text if isinstance(entry, View) else None


def _meddled_with(file: File) -> Iterator[Name]:
    """The relations that another file creates, and this one changes. No reader sees that."""
    overlay, own = file.script.overlay, file.leaves()
    for name in overlay.outside.keys() & overlay.log - own.keys():
        before, after = overlay.outside[name], overlay.now.get(name)
        if getattr(before, "contents", before) is not getattr(after, "contents", after):
            yield name
