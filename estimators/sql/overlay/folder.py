"""A folder of SQL files, in which one may read what another creates.

Each file is followed twice: alone, to learn what it leaves behind, and then with what the others
leave. Following asks for no plan, so the order of the files does not matter.
"""

import graphlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.base import NoSuchFile, reachable, read
from kapso_cost.estimators.interface import Name
from kapso_cost.estimators.sql.overlay.entries import (
    Ambiguous,
    Changed,
    Created,
    Entry,
    FromOtherFile,
    Overlay,
    Query,
    Table,
    View,
    history,
    queries_of,
)
from kapso_cost.estimators.sql.overlay.script import Script
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.reading.parsing import parse
from kapso_cost.estimators.sql.reading.routines import Routines
from kapso_cost.estimators.sql.reading.splitting import filled_in, split
from kapso_cost.estimators.sql.reading.tokens import Sql


@dataclass
class File:
    statements: list[tuple[int, Sql]]
    script: Script
    problem: str = ""

    def follow(self) -> None:
        try:
            self.script.follow_all(self.statements)
        except CannotPriceError as error:
            self.problem = error.message

    def leaves(self) -> dict[Name, Table | View]:
        """What this file creates and leaves for others to read."""
        overlay = self.script.overlay
        entries = ((name, overlay.now.get(name)) for name in dict.fromkeys(overlay.log))
        return {
            name: entry
            for name, entry in entries
            if isinstance(entry, Table | View) and not entry.is_temporary and _is_created(entry)
        }


def follow_folder(session: Session, root: Path, names: list[str]) -> dict[str, File]:
    known = set(names)

    def script(name: str, outside: Mapping[Name, Entry], routines: Routines) -> Script:
        def is_priced(path: str) -> bool:
            beside = os.path.join(os.path.dirname(name), path)
            return not known.isdisjoint(map(os.path.normpath, [path, beside]))

        return Script(Overlay(session, outside), routines, is_priced)

    alone = {}
    for name in names:
        alone[name] = file = File([], script(name, {}, Routines(session.traits)))
        try:
            text = filled_in(read_sql(root, name), session.traits, session.params)
            file.statements = list(split(text, session.traits))
        except CannotPriceError as error:
            file.problem = error.message
        file.follow()
    if len(names) == 1:
        return alone
    shared = Routines(session.traits)
    for file in alone.values():
        shared.include(file.script.routines)
    if shared != Routines(session.traits):  # another file's function may change what a query reads
        alone = {n: _again(f, script(n, {}, shared.copy())) for n, f in alone.items()}
    makers = _makers(alone)
    if not makers:
        return alone
    outside = _settled(makers, alone)
    files = {}
    for name, file in alone.items():
        own = {key for key in file.leaves() if len(makers[key]) == 1}
        others = (
            {key: entry for key, entry in outside.items() if key not in own} if own else outside
        )
        files[name] = _again(file, script(name, others, shared.copy()))
    left = {name: file.leaves() for name, file in files.items()}
    for key, entry in outside.items():
        final = left[next(iter(makers[key]))].get(key)
        if (
            isinstance(entry, Table)
            and isinstance(entry.contents, FromOtherFile)
            and isinstance(final, Table)
        ):
            entry.contents.contents = final.contents
            entry.contents.filled_by = [
                name
                for name, file in files.items()
                if key in file.script.filled and name not in makers[key]
            ]
    return files


def _again(file: File, script: Script) -> File:
    if not file.statements:
        return file
    again = File(file.statements, script)
    again.follow()
    return again


def _is_created(entry: Table | View) -> bool:
    if isinstance(entry, View):
        return True
    contents = entry.contents
    return isinstance(contents.start if isinstance(contents, Changed) else contents, Created)


def _makers(files: Mapping[str, File]) -> dict[Name, dict[str, Table | View]]:
    makers: dict[Name, dict[str, Table | View]] = {}
    for name, file in files.items():
        for key, entry in file.leaves().items():
            makers.setdefault(key, {})[name] = entry
    return makers


def _settled(
    makers: Mapping[Name, Mapping[str, Table | View]], files: Mapping[str, File]
) -> dict[Name, Entry]:
    """What each name means to the files that do not create it."""
    outside: dict[Name, Entry] = {}
    reads: dict[Name, set[Name]] = {}
    for key, made in makers.items():
        file, entry = next(iter(made.items()))
        if len({_wording(each, files[maker]) for maker, each in made.items()}) > 1:
            outside[key] = Ambiguous(f"{key[-1]} is defined differently by {_and(made)}")
            continue
        reads[key] = _reads(entry, file, files[file], makers)
        if isinstance(entry, Table):
            entry = replace(entry, contents=FromOtherFile(entry.contents))
        outside[key] = entry
    while cycle := _cycle(reads):
        named = _and(file for key in cycle for file in makers[key])
        for key in cycle:
            outside[key] = Ambiguous(f"{key[-1]} is defined in a cycle, by {named}")
            del reads[key]
    return outside


def _queries(entry: Table | View, file: File) -> Iterable[Query]:
    if isinstance(entry, View):
        return [entry.query_at(file.script.overlay.now)]
    return queries_of(history(entry.contents))


def _wording(entry: Table | View, file: File) -> object:
    texts = (query.text for query in _queries(entry, file))
    return type(entry), *((text.scope, *(token.text for token in text.sql)) for text in texts)


def _reads(
    entry: Table | View, name: str, file: File, makers: Mapping[Name, Mapping[str, Table | View]]
) -> set[Name]:
    """The files' relations that an entry reads, directly or through its own temporary ones."""
    lasting = set()

    def passing(entry: Table | View) -> Iterator[Table | View]:
        for query in _queries(entry, file):
            parsed = parse(query.text.sql, file.script.traits)
            for table in parsed.tables if parsed else ():
                for key in [table.name, *query.version.candidates(table.name, query.text.scope)]:
                    own, made = query.version.get(key), makers.get(key, {})
                    if isinstance(own, Table | View) and own is not made.get(name):
                        yield own
                    elif isinstance(own, Table | View) or made.keys() - {name}:
                        lasting.add(key)

    reachable([entry], passing)
    return lasting


def _cycle(reads: Mapping[Name, set[Name]]) -> set[Name]:
    try:
        graphlib.TopologicalSorter(reads).prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return set()


def _and(files: Iterable[str]) -> str:
    return " and ".join(sorted(set(files)))


def patterns(exclude: str | Sequence[str]) -> list[str]:
    listed = [exclude] if isinstance(exclude, str) else exclude
    if not isinstance(listed, list | tuple) or not all(isinstance(e, str) and e for e in listed):
        raise TypeError(f"exclude must be a file, folder or glob, or a list of them: {exclude!r}")
    for pattern in listed:
        if PurePath(pattern).is_absolute() or ".." in PurePath(pattern).parts:
            raise ValueError(f"exclude must lead down from the repository's root, not {pattern!r}")
    return list(listed)


def find_files(root: Path, files: str, exclude: Sequence[str]) -> tuple[list[str], list[str]]:
    """The files to price, and those left out. None at all is an error, and never a cost of zero."""
    names = [name for name in _matches(root, files) if not (root / name).is_dir()]
    if not names:
        raise NoSuchFile("No SQL file matches", root / files)
    excluded = {PurePath(name) for pattern in exclude for name in _matches(root, pattern)}
    left_out = [n for n in names if not excluded.isdisjoint([PurePath(n), *PurePath(n).parents])]
    return sorted(set(names) - set(left_out), key=PurePath), left_out


def _matches(root: Path, pattern: str) -> list[str]:
    if (root / pattern).is_file():  # whose name may have brackets
        return [str(PurePath(pattern))]
    glob = f"{pattern}/**/*.sql" if (root / pattern).is_dir() else pattern
    found = root.glob(re.sub(r"(?i)\.sql$", ".[sS][qQ][lL]", glob))
    return [str(path.relative_to(root)) for path in sorted(found)]


def read_sql(root: Path, name: str) -> str:
    try:
        content = read(root, name)
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise CannotPriceError(f"it is not UTF-8 or UTF-16: {error}") from None
    if "\0" in text:  # an engine would stop reading there
        raise CannotPriceError("it has a NUL character; save it as UTF-8")
    return re.sub(r"\r\n?", "\n", text)
