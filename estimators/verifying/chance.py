"""What in a script leaves its rows to chance, to the clock, or to what is never sent."""

import re
from collections.abc import Iterator

from kapso_cost.estimators.sql.creates import as_create
from kapso_cost.estimators.sql.kinds import Kind
from kapso_cost.estimators.sql.script import Script
from kapso_cost.estimators.sql.tokens import (
    Sql,
    bare,
    bracketed,
    compose,
    find,
    items,
    shown,
    starting,
    word_at,
)

_RANDOM = re.compile(
    r"RAND(OM|STR)?(_\w+)?|GEN(ERATE|_RANDOM)_\w*UUID|UUID(V\d|_STRING|_GENERATE_\w+)?|SEQ[1248]"
)
# Settings that bear on speed, on what is logged or on where names lead, and never on a value.
_HARMLESS = re.compile(
    r"(?i)USE\s|CREATE\s|(ALTER\s+SESSION\s+)?(UN|RE)?SET(\s+(SESSION|LOCAL|GLOBAL))?\s+"
    r"(SEARCH_PATH\b.*|(SCHEMA|\w*(_MEM|MEMORY\w*|THREADS|TIMEOUT\w*|_COST|_THRESHOLD|PARALLEL\w*)"
    r"|ENABLE_\w*(JOIN|SCAN|LOOP|AGG|SORT|MATERIAL|MEMOIZE|PROGRESS_BAR)|JIT\w*|TEMP_\w+|QUERY_TAG"
    r"|APPLICATION_NAME|CLIENT_MIN_MESSAGES|SYNCHRONOUS_COMMIT|\w+_COLLAPSE_LIMIT|TRANSACTION"
    r"|EFFECTIVE_CACHE_SIZE|USE_CACHED_RESULT|PREFER_RANGE_JOINS)\b[^,=]*=?[^,=]*)$",
    re.DOTALL,
)
_INCLUDES = r".(ir?|include\w*|read|source|load)\s"
# An engine fixes every other clock for a whole statement, and both refs run in one statement.
_RUNNING_CLOCKS = {"CLOCK_TIMESTAMP": "NOW ( )", "TIMEOFDAY": "CAST ( NOW ( ) AS TEXT )"}


def is_harmless(setting: str) -> bool:
    return bool(_HARMLESS.match(setting))


def doubts_about(kind: Kind, sql: Sql, script: Script) -> Iterator[str]:
    """Yield a clause if a statement bears on rows in a way that running queries leaves out."""
    if (kind is Kind.SETTING or starting(sql, "ALTER SESSION")) and not is_harmless(bare(sql)):
        yield f"a setting that is never sent may change its rows: {shown(sql)}"
    if kind is Kind.CLIENT_COMMAND and re.match(_INCLUDES, sql[0].text):
        yield "a file that it includes may change its rows"
    if kind is not Kind.OTHER:
        return
    if any(token.text.strip('"').upper() in script.routines.types for token in sql):
        yield f"it uses a type of its own, which we only imitate: {shown(sql)}"
    if create := as_create(sql):
        listed = items(bracketed(sql, find(sql, "("))) if create.names else []
        is_cast = any(word_at(column, 1) not in ("", "OPTIONS", "COMMENT") for column in listed)
        if is_cast or _collations(sql) > _collations(create.query):
            yield f"its columns get types or collations that its query does not show: {shown(sql)}"


def _collations(sql: Sql) -> int:
    return sum(token.word == "COLLATE" for token in sql)


def with_fixed_clock(sql: Sql) -> Sql:
    for at in reversed([at for at, token in enumerate(sql) if token.word in _RUNNING_CLOCKS]):
        if word_at(sql, at + 1) + word_at(sql, at + 2) == "()":
            start = at - 2 * (word_at(sql, at - 1) == ".")
            sql = sql[:start] + compose(_RUNNING_CLOCKS[sql[at].word]) + sql[at + 3 :]
    return sql


def chances_in(sql: Sql) -> Iterator[str]:
    """Yield a clause for each part that may give other rows each time that it runs."""
    is_settled = [False]  # for each open bracket: whether it is sorted, or only has to exist
    for at, token in enumerate(sql):
        word, previous, following = token.word, word_at(sql, at - 1), word_at(sql, at + 1)
        if word == "(":
            is_settled.append(previous == "EXISTS")
        elif word == ")" and len(is_settled) > 1:
            is_settled.pop()
        elif (word, following) == ("ORDER", "BY"):
            is_settled[-1] = True
        elif following == "(" and _RANDOM.fullmatch(name := token.text.strip('"`').upper()):
            yield f"it calls {name.lower()}(), which gives other values each time"
        elif word == "TABLESAMPLE" or (word == "SAMPLE" and _takes_a_sample(previous, following)):
            yield "it reads a sample, which may be another each time"
        elif _cuts_rows(sql, at) and not (is_settled[-1] or _has_top_order(sql, at)):
            yield f"its {word} has no ORDER BY, so it may keep any rows"


def _takes_a_sample(previous: str, following: str) -> bool:
    methods = ("(", "BERNOULLI", "ROW", "SYSTEM", "BLOCK")
    return previous == "USING" or (following in methods and previous not in ("AS", "INTO"))


def _cuts_rows(sql: Sql, at: int) -> bool:
    word, previous, count = sql[at].word, word_at(sql, at - 1), word_at(sql, at + 1)
    if previous in (".", "AS", "[") or count in ("0", "ALL", "NULL"):
        return False
    if word in ("OFFSET", "TOP"):
        return count.isdecimal()
    return word == "LIMIT" or (word == "FETCH" and count in ("FIRST", "NEXT"))


def _has_top_order(sql: Sql, at: int) -> bool:
    """A `TOP` stands before its `ORDER BY`."""
    depth = 0
    for token in sql[at:] if sql[at].word == "TOP" else ():
        depth += (token.word == "(") - (token.word == ")")
        if depth < 0 or (depth == 0 and token.word in ("ORDER", "UNION")):
            return token.word == "ORDER"
    return False
