"""A folder of SQL files at two refs, as the items of a proof."""

import graphlib
import heapq
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kapso_cost.contract.errors import NothingToPriceError
from kapso_cost.contract.proof import ItemProof
from kapso_cost.estimators.interface import Name
from kapso_cost.estimators.proof.items import (
    Item,
    Project,
    Refs,
    compared_words,
    named_by,
    through_views,
    ways_to_pick_rows,
    work_and_reads,
)
from kapso_cost.estimators.proof.reading import clocks_in
from kapso_cost.estimators.sql.overlay.entries import Stored, Table, View, first_state
from kapso_cost.estimators.sql.overlay.folder import File, find_files, follow_folder, patterns
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.reading.creates import as_create
from kapso_cost.estimators.sql.reading.kinds import Kind
from kapso_cost.estimators.sql.reading.tokens import STRING, Sql, outline, render
from kapso_cost.estimators.sql.reading.writes import as_write

_LEFT_OPEN = re.compile(r"(^|; )(BEGIN|START TRANSACTION)\b(?!.*; (COMMIT|END)\b)")
_ON_A_KNOWN_KEY = re.compile(r"INSERT OR \w+|DO (?:UPDATE|NOTHING)|WHEN MATCHED")
_RETURNING = re.compile(r" RETURNING [^;]*")


def read_folders(
    session: Session,
    base: Path | None,
    root: Path,
    changed: Sequence[str],
    renamed: Mapping[str, str],
) -> Refs:
    """`changed` has every path that differs, and `renamed` each old path by its new one."""
    old, old_excluded = _items(session, base)
    new, excluded = _items(session, root)
    moved = {was: now for now, was in renamed.items() if was in old.keys() - new and now in new}
    old = {moved.get(name, name): item for name, item in old.items()}
    covered = {item.path for item in (*old.values(), *new.values())}
    others = [path for path in changed if path not in covered]
    unbuilt = [
        (
            path,
            ItemProof(name=path, status="unverifiable", reason="it is excluded, and has changed"),
        )
        for path in others
        if path in (*excluded, *old_excluded)
    ]
    both = old.keys() & new.keys()
    doubts = {name: doubt for name in both for doubt in _lapses(old[name], new[name])}
    for name, item in new.items():
        strings = {token.text.strip("'") for token in item.tokens if token.word == STRING}
        for path in named_by(strings, others):
            doubts[name] = f"it may read {path}, which has changed"
            new[name] = item.as_changed()
    listed = [path for path in others if path not in dict(unbuilt)]
    return Refs(Project(_in_order(old)), Project(_in_order(new)), doubts, unbuilt, listed)


def _items(session: Session, root: Path | None) -> tuple[dict[str, Item], list[str]]:
    """The items of a folder, and the files that it excludes."""
    warehouse = session.warehouse
    try:
        names, excluded = (
            find_files(root, warehouse.files, patterns(warehouse.exclude)) if root else ([], [])
        )
    except NothingToPriceError:
        return {}, []
    files = follow_folder(session, root, names) if root and names else {}
    built = {name for file in files.values() for name in file.leaves()}
    return {name: _item(name, file, built) for name, file in files.items()}, excluded


def _item(name: str, file: File, built: set[Name]) -> Item:
    script, now = file.script, file.script.overlay.now
    work, reads = work_and_reads(script, 0)
    entries = {key: now.get(key) for key in script.overlay.log if len(key) == 3}
    lasting = {k: e for k, e in entries.items() if e and not getattr(e, "is_temporary", False)}
    creates = (as_create(sql) for kind, sql in script.statements if kind is Kind.OTHER)
    once = {script.resolve(create.name) for create in creates if create and create.if_missing}
    edited = {
        key
        for key, entry in lasting.items()
        if isinstance(entry, Table) and first_state(entry.contents) == Stored(key)
    }
    leaves = file.leaves()
    writes = [sql for _, sql in script.statements if _takes_new_rows(sql)]
    merges = _ON_A_KNOWN_KEY.findall(" ; ".join(outline(sql) for _, sql in script.statements))
    return Item(
        name=name,
        path=name,
        files=frozenset(),
        run=lambda build: build.follow_all(file.statements),
        words=(file.problem, *(tuple(token.text for token in sql) for _, sql in file.statements)),
        statements=script.statements,
        work=work,
        routines=script.routines,
        reads=frozenset(through_views(reads - once, script.session, built)),
        writes=frozenset(lasting.keys() | once),
        creates=frozenset(leaves.keys() | once),
        keeps=frozenset(edited | once),
        filters=frozenset([*merges, *(way for sql in writes for way in ways_to_pick_rows(sql))]),
        compared=compared_words(" ".join(map(render, writes))),
        is_view=bool(leaves) and all(isinstance(each, View) for each in leaves.values()),
        is_stale=bool(leaves) and not all(map(script.session.describe, leaves)),
        problem=file.problem,
    )


def _takes_new_rows(sql: Sql) -> bool:
    """Whether a write picks its rows by the clock, or by what its table already holds."""
    if not (write := as_write(sql)) or not write.adds_rows:
        return False
    names, words = [token.text.lower() for token in sql], [token.word for token in sql]
    condition = sql[words.index("WHERE") :] if "WHERE" in words else ()
    return names.count(write.target[-1].text.lower()) > 1 or any(clocks_in(condition))


def _lapses(old: Item, new: Item) -> Iterator[str]:
    """What a script no longer takes care of, though a build has no need of it."""
    was, now = (" ; ".join(outline(sql) for _, sql in item.statements) for item in (old, new))
    for name in (_never_dropped(new) - _never_dropped(old)) & {n[-1].lower() for n in old.creates}:
        yield f"it no longer replaces {name}, so its second run fails"
    if _LEFT_OPEN.search(now) and not _LEFT_OPEN.search(was):
        yield "it no longer commits its transaction"
    if now.count(" CASCADE") > was.count(" CASCADE"):
        yield "it gains a CASCADE, which also drops what no item builds"
    if _RETURNING.findall(now) != _RETURNING.findall(was):
        yield "what it returns has changed, and that is not compared"


def _never_dropped(item: Item) -> set[str]:
    """What a script creates, and could not create again."""
    dropped, names = set[str](), set[str]()
    for kind, sql in item.statements:
        words = {token.text.strip('"`').rpartition(".")[2].lower() for token in sql}
        if kind is Kind.DROP:
            dropped |= words
        elif kind is Kind.OTHER and (create := as_create(sql)) and not create.if_missing:
            name = create.name[-1].text.strip('"`').rpartition(".")[2].lower()
            names |= set() if sql[1].word == "OR" else {name} - dropped
    return names


def _in_order(items: Mapping[str, Item]) -> dict[str, Item]:
    """By name, but each after the files that create what it uses. A cycle goes by name alone."""
    makers = {name: key for key, item in items.items() for name in item.creates}
    graph = {
        key: {makers[name] for name in item.reads | item.writes if name in makers} - {key}
        for key, item in items.items()
    }
    for (
        key,
        item,
    ) in items.items():  # what one file creates and another fills is read when it is full
        for name in (item.writes - item.creates) & makers.keys():
            for reader, other in items.items():
                graph[reader] |= {key} if name in other.reads - other.writes else set()
    return {key: items[key] for key in _sorted(graph)}


def _sorted(graph: Mapping[str, set[str]]) -> Iterator[str]:
    sorter, ready = graphlib.TopologicalSorter(graph), list[str]()
    try:
        sorter.prepare()
    except graphlib.CycleError:
        yield from sorted(graph)
        return
    while sorter.is_active():
        for key in sorter.get_ready():
            heapq.heappush(ready, key)
        yield (key := heapq.heappop(ready))
        sorter.done(key)
