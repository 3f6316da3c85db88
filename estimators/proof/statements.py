"""Which part of a statement is sent to a scratch table, and which part building cannot show."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from kapso_cost.estimators.interface import Traits
from kapso_cost.estimators.sql.reading.creates import Create
from kapso_cost.estimators.sql.reading.kinds import Kind
from kapso_cost.estimators.sql.reading.names import column_name, dialect_of, end_of_name, name_at
from kapso_cost.estimators.sql.reading.tokens import (
    Sql,
    bare,
    bracketed,
    compose,
    find,
    items,
    joined,
    outline,
    starting,
    word_at,
)

LEADS_NAMES = re.compile(r"(?is)USE\s|(RE)?SET(\s+(SESSION|LOCAL))?\s+(SEARCH_PATH|SCHEMA)\b")
# Settings that bear on speed, on what is logged or on where names lead, and never on a value.
_HARMLESS = re.compile(
    r"(?is)USE\s|CREATE\s|(ALTER\s+SESSION\s+)?(UN|RE)?SET(\s+(SESSION|LOCAL|GLOBAL))?\s+"
    r"(SEARCH_PATH\b.*|(SCHEMA|\w*(_MEM|MEMORY\w*|THREADS|TIMEOUT\w*|_COST|_THRESHOLD|PARALLEL\w*)"
    r"|ENABLE_\w*(JOIN|SCAN|LOOP|AGG|SORT|MATERIAL|MEMOIZE|PROGRESS_BAR)|JIT\w*|TEMP_\w+|QUERY_TAG"
    r"|APPLICATION_NAME|CLIENT_MIN_MESSAGES|SYNCHRONOUS_COMMIT|\w+_COLLAPSE_LIMIT|TRANSACTION"
    r"|EFFECTIVE_CACHE_SIZE|USE_CACHED_RESULT|PREFER_RANGE_JOINS)\b[^,=]*=?[^,=]*)$"
)
_INCLUDES = r".(ir?|include\w*|read|source|load)\s"
_LAYOUT = ("PARTITION BY", "CLUSTER BY")
_AFTER_LAYOUT = ("OPTIONS", "WITH", "COPY", "COMMENT")
_ALTER = r"ALTER( \w+)? (TABLE|VIEW)( IF EXISTS)?( ONLY)?"
_BUILT_ACTION = (
    r"(ADD|DROP|ALTER|MODIFY)(?!( ALL)? (ROW ACCESS|AGGREGATION|JOIN|SEARCH))|RENAME|CLUSTER BY"
)
_UNBUILT_ACTION = re.compile(r".*\b(REFERENCES|POLICY|TAG|COMMENT|OPTIONS)\b")


def is_setting(kind: Kind, sql: Sql) -> bool:
    return kind in (Kind.SETUP, Kind.SETTING) or bool(starting(sql, "ALTER SESSION|RESET"))


def is_harmless(setting: Sql) -> bool:
    return bool(_HARMLESS.match(bare(setting)))


def is_sent(setting: Sql, traits: Traits) -> bool:
    return bool(re.match(f"{traits.setup}|{traits.session_setting}", outline(setting)))


def includes_a_file(command: Sql) -> bool:
    return bool(re.match(_INCLUDES, command[0].text))


@dataclass(frozen=True)
class Head:
    """A `CREATE` of a table or a view, without its name and its query."""

    columns: Sql  # with their types and constraints, if it declares those
    like: Sql  # the table that it is made like, or cloned from
    layout: Sql
    options: Sql  # all the rest, which is not sent


def head_of(create: Create, sql: Sql) -> Head:
    if sql[0].word != "CREATE":  # SELECT INTO
        return Head((), (), (), ())
    start = next(at for at, token in enumerate(sql) if token is create.name[0])
    query = next((at for at, token in enumerate(sql) if token is create.query[0]), len(sql) + 1)
    rest = sql[end_of_name(sql, start) : query - 1]
    listed = bracketed(rest, 0) if word_at(rest, 0) == "(" else ()
    rest = rest[len(listed) + 2 :] if listed else rest
    if at := starting(copy := listed or rest, "LIKE|CLONE|COPY(?! GRANTS)"):
        return Head((), like := name_at(copy, at), (), copy[at + len(like) :])
    first = find(rest, *_LAYOUT)
    last = first + find(rest[first:], *_AFTER_LAYOUT)
    is_typed = any(word_at(item, 1) not in ("", "OPTIONS", "COMMENT") for item in items(listed))
    columns = listed if is_typed and create.kind != "view" else ()
    return Head(columns, (), rest[first:last], rest[:first] + rest[last:])


def actions_of(alter: Sql) -> list[Sql]:
    return items(alter[end_of_name(alter, starting(alter, _ALTER)) :])


def built_actions(alter: Sql) -> list[Sql]:
    """The parts of an `ALTER TABLE` that change its columns, keys or clusters."""
    actions = actions_of(alter)
    is_built = bool(actions and starting(actions[0], _BUILT_ACTION))
    return [each for each in actions if is_built and not _UNBUILT_ACTION.match(outline(each))]


@dataclass(frozen=True)
class Order:
    """A query's final `ORDER BY`. `query` also gives the keys that were no column of it."""

    query: Sql
    directions: tuple[str, ...] = ()
    positions: tuple[int, ...] = ()
    added: tuple[Sql, ...] = ()


def sort_keys(query: Sql, columns: Sequence[str], traits: Traits) -> Order:
    """No engine keeps an order through a table, so the keys' values and directions are compared."""
    while query[0].word == "(" and len(bracketed(query, 0)) == len(query) - 2:
        query = query[1:-1]
    listed = query[find(query, "ORDER BY") + 2 :]
    if outline(listed[-2:]) == "LIMIT 1":
        return Order(query)
    names = [name.lower() for name in columns]
    directions, positions, added = list[str](), list[int](), list[Sql]()
    for item in items(listed[: find(listed, "LIMIT", "OFFSET", "FETCH")]):
        key = item[: (end := find(item, "ASC", "DESC", "NULLS", "COLLATE", "USING"))]
        name = column_name(key[0], traits).lower() if len(key) == 1 else ""
        if name == "all":
            found = list(range(len(names)))
        elif name.isdecimal() or name in names:
            found = [int(name) - 1 if name.isdecimal() else names.index(name)]
        else:
            found = [len(names) + len(added)]
            added.append(key)
        positions += found
        directions += [_direction(item[end:], traits)] * len(found)
    if added:
        keys = joined(",", (compose(f"{{}} AS sort_key_{n}", key) for n, key in enumerate(added)))
        source = find(query, "FROM")
        if find(query[:source], "SELECT") < source:
            query = compose("{} , {} {}", query[:source], keys, query[source:])
        else:
            query = compose("SELECT * , {} FROM ( {} ) AS sorted", keys, query)
    return Order(query, tuple(directions), tuple(positions), tuple(added))


def _direction(words: Sql, traits: Traits) -> str:
    """What follows a sort key, without what only repeats the engine's default."""
    written = " ".join(token.text.upper() for token in words if token.word != "ASC")
    first = "nulls_are_large" if "DESC" in written else "nulls_are_small"
    default = "FIRST" if first == dialect_of(traits).NULL_ORDERING else "LAST"
    return written.removesuffix(f"NULLS {default}").strip()
