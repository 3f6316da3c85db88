"""Finding the tables that a statement reads."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from kapso_cost.estimators.sql.tokens import QUOTED, STRING, Sql, find, render, word_at

Name = tuple[str, ...]  # its parts, without quotes and in lower case

_BEFORE_TABLE = {"FROM", "JOIN", "USING", "TABLE", "PIVOT", "UNPIVOT"}
_AFTER_FROM = {
    *("SELECT", "WHERE", "GROUP", "HAVING", "QUALIFY", "WINDOW", "ORDER", "LIMIT", "OFFSET"),
    *("FETCH", "FOR", "UNION", "INTERSECT", "EXCEPT", "MINUS", "SET", "RETURNING", "VALUES"),
}
_NO_ALIAS = {
    *_AFTER_FROM,
    *("ON", "USING", "JOIN", "INNER", "LEFT", "RIGHT", "FULL", "CROSS", "NATURAL", "ASOF", "SEMI"),
    *("ANTI", "POSITIONAL", "TABLESAMPLE", "SAMPLE", "PIVOT", "UNPIVOT", "WHEN", "WITH"),
    *("MATCH_RECOGNIZE", "MATCH_CONDITION"),
}
_TAKES_A_NAME = {"QUERY_TABLE", "IDENTIFIER", "TABLE"}
_HAS_OWN_FROM = {"EXTRACT", "SUBSTRING", "TRIM", "OVERLAY"}


@dataclass(frozen=True)
class Read:
    """A table's name at `sql[start:end]`, and the `WITH` queries that are in scope there."""

    start: int
    end: int
    name: Name
    ctes: frozenset[str]


@dataclass
class _Level:
    """What we know inside one pair of brackets."""

    ctes: set[str] = field(default_factory=set)
    clause: str = ""
    defining: str = ""  # a CTE is not in scope until its own query ends


def reads(sql: Sql) -> Iterator[Read]:
    levels, at, expects_table = [_Level()], 0, False
    while at < len(sql):
        level, word, previous = levels[-1], sql[at].word, word_at(sql, at - 1)
        end = max(end_of_name(sql, at), at + 1)
        keyword = word if end == at + 1 else ""
        if word in ("(", "[", "{"):
            inner = "FROM" if expects_table else previous if previous in _HAS_OWN_FROM else ""
            levels.append(_Level(set(level.ctes), inner))
        elif word in (")", "]", "}"):
            del levels[max(len(levels) - 1, 1) :]
        elif keyword in _AFTER_FROM or keyword in _BEFORE_TABLE or word == ",":
            level.ctes.add(level.defining)
            expects_table = _enter(level, word, previous, word_at(sql, at + 1))
            at = end
            continue
        elif keyword == "WITH" and (level.clause != "FROM" or expects_table):
            level.clause, expects_table = "WITH", False
        elif keyword == "RECURSIVE" and previous == "WITH":
            level.clause = "RECURSIVE"
        elif level.clause in ("WITH", "RECURSIVE") and previous in ("WITH", "RECURSIVE", ","):
            level.defining = "".join(name_of(sql[at:end]))
            level.ctes |= {level.defining} if level.clause == "RECURSIVE" else set()
        elif expects_table and keyword not in ("ONLY", "LATERAL"):
            name, expects_table = name_of(sql[at:end]), False
            if word_at(sql, end) != "(" and ".".join(name) not in level.ctes:
                yield Read(at, end, name, frozenset(level.ctes))
        at = end


def named_in_strings(sql: Sql) -> Iterator[Name]:
    """The tables in `query_table('t')` and its like, which no subquery can take the place of."""
    for at, token in enumerate(sql):
        is_argument = word_at(sql, at - 1) == "(" and word_at(sql, at - 2) in _TAKES_A_NAME
        if token.word == STRING and is_argument:
            yield name_of((token._replace(text=token.text.strip("'")),))


def _enter(level: _Level, word: str, previous: str, following: str) -> bool:
    """Follow a keyword or comma into its clause, and say whether a table comes next."""
    if word == ",":
        return level.clause == "FROM"
    if word in _AFTER_FROM:
        level.clause = word
        return False
    is_comparison = word == "FROM" and previous == "DISTINCT"
    lists_columns = word in ("USING", "PIVOT", "UNPIVOT") and level.clause == "FROM"
    if is_comparison or level.clause in _HAS_OWN_FROM or (lists_columns and following == "("):
        return False
    level.clause = "FROM"
    return True


def end_of_name(sql: Sql, start: int) -> int:
    """Where the dotted name at `start` ends. A BigQuery project's name can have dashes."""
    if not _is_part(word_at(sql, start)):
        return start
    end = start + 1
    while end < len(sql):
        if sql[end].word == "." and _is_part(word_at(sql, end + 1)):
            end += 2
        elif dashed := re.match(r"(-\w+)+\.[\w`]", _glued(sql[end : end + 12])):
            end += next(n for n in range(13) if len(_glued(sql[end : end + n])) >= dashed.end())
        else:
            break
    return end


def _is_part(word: str) -> bool:
    return word == QUOTED or word[:1].isidentifier()


def _glued(sql: Sql) -> str:
    """Its text as far as the first space."""
    if not sql or sql[0].before or sql[0].word != "-":
        return ""
    return render(sql).split()[0]


def name_of(sql: Sql) -> Name:
    text = "".join(token.text for token in sql).replace("`", "").lower()
    return tuple(part.strip('"') for part in re.findall(r'(?:"[^"]*")+|[^."]+', text))


def has_alias(sql: Sql, read: Read) -> bool:
    following = word_at(sql, read.end)
    return _is_part(following) and following not in _NO_ALIAS


def verb_at(sql: Sql) -> int:
    """Where the statement proper starts, after any `WITH` queries."""
    if word_at(sql, 0) != "WITH":
        return 0
    verbs = ("SELECT", "FROM", "INSERT", "UPDATE", "DELETE", "MERGE", "CALL")
    return find(sql, *verbs) % len(sql)
