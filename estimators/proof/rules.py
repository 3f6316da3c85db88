"""What building an item cannot show. A statement that is not understood must stay as it was."""

import collections
import itertools
import re
from collections.abc import Iterator

from kapso_cost.estimators.dbt.node_run import TEMPORARY
from kapso_cost.estimators.proof import statements
from kapso_cost.estimators.proof.items import BY_THE_CLOCK, Item
from kapso_cost.estimators.proof.reading import clocks_in
from kapso_cost.estimators.sql.reading.creates import as_create, as_index
from kapso_cost.estimators.sql.reading.kinds import Kind
from kapso_cost.estimators.sql.reading.tokens import (
    QUOTED,
    STRING,
    Sql,
    bracketed,
    find,
    items,
    outermost,
    outline,
    shown,
    starting,
    word_at,
)

# All that these do shows in the tables, or ends with the session.
_SHOWN = (
    *(Kind.OTHER, Kind.TRUNCATE, Kind.REFRESH, Kind.VARIABLE, Kind.COMMIT, Kind.RESET_ALL),
    *(Kind.UPKEEP, Kind.CLIENT_COMMAND),
)
_WITHOUT_EFFECT = (
    r"BEGIN|START|SHOW|DESC\w*|LOCK|(FORCE )?CHECKPOINT|VACUUM|PRAGMA"
    r"|CREATE SCHEMA IF NOT EXISTS|DROP( \w+)? (TABLE|VIEW)|COMMENT ON"
    r"|ALTER [^(]* (RENAME TO|SWAP WITH|RESUME RECLUSTER)|ALTER [^(]* ALTER .*COMMENT"
)
_ONLY_DESCRIBES = re.compile(r"(OPTIONS \(( DESCRIPTION = ')? \)|COMMENT =? ?')?")
_CONSTRAINT = re.compile(r"\b(PRIMARY KEY|UNIQUE|CHECK|NOT NULL|DEFAULT|REFERENCES|GENERATED)\b")
_BY_CHANCE = re.compile(
    r"(RAND(OM|STR)?(_\w+)?|GEN(ERATE|_RANDOM)_\w*UUID|UUID(V\d|_STRING|_GENERATE_\w+)?"
    r"|SEQ[1248]|APPROX\w+|HLL\w*|RESERVOIR_\w+) \("
    r"|TABLESAMPLE|USING SAMPLE|SAMPLE (\(|BERNOULLI|ROW|SYSTEM|BLOCK)"
)
_OF_THE_LOGIN = re.compile(
    r"\b((CURRENT|SESSION)_(USER|ROLE|SCHEMAS?|DATABASE|CATALOG|WAREHOUSE|ACCOUNT|SETTING)|GETENV)\b"
)
_LIMIT = re.compile(r"\b(?:LIMIT|TOP|FETCH FIRST|FETCH NEXT) (\d[\d_]*)")
_EXTREME = re.compile(r"\b(?:MIN|MAX) \(")
_GIVES_ONE_ROW = re.compile(r"\b(MIN|MAX|SUM|COUNT|AVG|EXISTS) \(")
_HANGS_ON_ORDER = re.compile(
    r"\b(ROW_NUMBER|NTILE|LAG|LEAD|(FIRST|LAST|NTH|ANY)(_VALUE)?|ARBITRARY|ARG_?M(IN|AX)\w*"
    r"|M(IN|AX)_BY|\w+_AGG|LIST(AGG)?|GROUP_CONCAT|MODE) \("
    r"|DISTINCT ON|LIMIT|TOP|FETCH|ROWS"
)


def doubt_about(old: Item | None, new: Item) -> str:
    """Why `new` may not do what `old` did, though their tables agree. Empty if no reason."""
    return next(_doubts(old, new), "")


def _doubts(old: Item | None, new: Item) -> Iterator[str]:
    before, after = dict(_effects(old)) if old else {}, dict(_effects(new))
    for words, sql in after.items():
        if words not in before and (old or not _is_about_its_own(sql, new)):
            yield f"building cannot show what this does, and it is not at the base: {shown(sql)}"
    for words, sql in before.items():
        if words not in after:
            yield f"building cannot show what this did at the base, and it is gone: {shown(sql)}"
    if not old:
        return
    kept = dict(_constraints(new))
    for words, sql in _constraints(old):
        if words not in kept:
            yield f"it loses a key, a check or a default: {shown(sql)}"
    yield from _doubts_about_other_data(old, new)


def _doubts_about_other_data(old: Item, new: Item) -> Iterator[str]:
    """What may show only on more data, on another day or for another login."""
    was, now = _unquoted(old), _unquoted(new)
    for found in _gained(_BY_CHANCE, was, now) or _gained(_BY_CHANCE, now, was):
        yield f"its rows are left to chance, by {found.strip(' (').lower()}"
    for found in _gained(_OF_THE_LOGIN, was, now):
        yield f"it now reads {found.lower()}, which is not the same on every target"
    harmless = {0, 1} if _GIVES_ONE_ROW.search(f"{was} {now}") else {0}
    for verb, ours, theirs in (("gains", new, old), ("loses", old, new)):
        for count in sorted(_limits(ours) - _limits(theirs) - harmless):
            yield f"it {verb} a limit of {count:,}, which more rows could reach"
    loses_extreme = _gained(_EXTREME, now, was) and not new.asks_for_values
    for value in sorted(_values(new) - _values(old)) if loses_extreme else ():
        yield f"it loses a MIN or MAX, and gains the value {value}, which may be only today's"
    had_clock, has_clock = (any(clocks_in(item.tokens)) for item in (old, new))
    if had_clock != has_clock:
        yield f"it {'now' if has_clock else 'no longer'} reads the clock, so another day may differ"
    if has_clock and bool(old.filters) != bool(new.filters):
        yield "its rows rest on the clock, so those that are kept between runs would go stale"
    if BY_THE_CLOCK in new.filters - old.filters:
        yield "it now picks new rows by the clock, and not by what it holds, so it can miss some"


def _limits(item: Item) -> set[int]:
    """The numbers that cut a result short: of a `LIMIT`, or of a bound on a row's rank."""
    sql, words = item.tokens, outline(item.tokens)
    found = _LIMIT.findall(words)
    for at in (at for at, token in enumerate(sql) if token.word.endswith(("ROW_NUMBER", "RANK"))):
        end = at + 4 + (len(bracketed(sql, at + 4)) + 2 if word_at(sql, at + 4) == "(" else 1)
        alias = word_at(sql, end + (word_at(sql, end) == "AS"))
        found += re.findall(r"^<=? (\d[\d_]*)", outline(sql[end : end + 2]))
        found += re.findall(rf" {re.escape(alias)} <=? (\d[\d_]*)", words)
    return {int(number) for number in found}


def _values(item: Item) -> set[str]:
    """The dates and numbers that are written out. A single digit is more often a position."""
    return {token.text for token in item.tokens if re.match(r"'?\d[\d.]", token.text)}


def _unquoted(item: Item) -> str:
    words = (t.text.strip('"`').upper() if t.word == QUOTED else t.word for t in item.tokens)
    return " ".join(words)


def collates_otherwise(old: Item | None, new: Item | None) -> bool:
    was, now = (re.findall(r"COLLATE \S+", _unquoted(item)) if item else [] for item in (old, new))
    return was != now


def may_hang_on_order(item: Item) -> bool:
    """Whether an item may give other rows on the same input. It only explains a difference."""
    words = outline(item.tokens)
    return bool(_HANGS_ON_ORDER.search(words) or _BY_CHANCE.search(words))


def is_laid_out_anew(old: Item | None, new: Item | None) -> bool:
    """Whether an item's readers may cost more or less, though its rows are the same."""
    if not (old and new):
        return True
    return bool(old.keeps) != bool(new.keeps) or list(_layout(old)) != list(_layout(new))


def _layout(item: Item) -> Iterator[tuple[str, ...]]:
    for kind, sql in item.statements:
        create = as_create(sql) if kind is Kind.OTHER else None
        if create:
            head = statements.head_of(create, sql)
            yield _words((*head.columns, *head.layout))
        elif as_index(sql):
            yield _index_words(sql)
        elif kind in (Kind.ALTER, Kind.UPKEEP) and "CLUSTER" in outline(sql):
            yield _words(sql)
        for at in (at for at, token in enumerate(sql) if token.word == "ORDER" and _sorts(sql, at)):
            keys = itertools.takewhile(lambda token: token.word != ")", sql[at:])
            yield _words(tuple(keys))


def _sorts(sql: Sql, order: int) -> bool:
    """Whether an `ORDER BY` is that of a query, and not of a window or an aggregate."""
    depth = 0
    for token in reversed(sql[:order]):
        depth += (token.word == ")") - (token.word == "(")
        if depth < 0 or (depth == 0 and token.word in ("SELECT", "FROM", "UNION")):
            return depth == 0
    return True


def _effects(item: Item) -> Iterator[tuple[tuple[str, ...], Sql]]:
    """What an item sends that is not built."""
    for kind, sql in item.statements:
        if kind is Kind.OTHER and (create := as_create(sql)):
            options = statements.head_of(create, sql).options
            if not _ONLY_DESCRIBES.fullmatch(outline(options)):
                yield _words(options), sql
            if create.kind not in ("table", "view") or "SECURE" in outline(sql[:5]):
                yield _words(sql[: find(sql, "TABLE", "VIEW") + 1]), sql
        elif kind is Kind.ALTER and statements.built_actions(sql) == statements.actions_of(sql):
            continue
        elif statements.is_setting(kind, sql):
            yield from [(_words(sql), sql)] * (not statements.is_harmless(sql))
        elif kind not in _SHOWN and not starting(sql, _WITHOUT_EFFECT):
            yield _words(sql), sql


def _is_about_its_own(sql: Sql, item: Item) -> bool:
    own = {name[-1].lower() for name in item.creates}
    names = {part for word in _words(sql) for part in word.strip('"`').lower().split(".")}
    is_local = starting(sql, "(RE)?SET|ALTER SESSION") and not item.is_check
    return bool(is_local or (starting(sql, "GRANT|CREATE|ALTER (TABLE|VIEW)") and own & names))


def _constraints(item: Item) -> Iterator[tuple[tuple[str, ...], Sql]]:
    for kind, sql in item.statements:
        create = as_create(sql) if kind is Kind.OTHER else None
        for column in items(statements.head_of(create, sql).columns) if create else ():
            starts = [at for at in outermost(column) if _CONSTRAINT.match(outline(column[at:]))]
            for start, end in itertools.pairwise([*starts, len(column)]):
                yield _words(column[:1] + column[start:end]), column
        if starting(sql, "CREATE UNIQUE INDEX"):
            yield _index_words(sql), sql
        elif kind is Kind.ALTER and _CONSTRAINT.search(outline(sql)):
            yield _words(sql), sql


def _gained(pattern: re.Pattern[str], before: str, after: str) -> list[str]:
    old, new = (collections.Counter(m[0] for m in pattern.finditer(t)) for t in (before, after))
    return list(new - old)


def _index_words(sql: Sql) -> tuple[str, ...]:
    return (word_at(sql, 1), *_words(sql[find(sql, "ON") :]))


def _words(sql: Sql) -> tuple[str, ...]:
    texts = (token.text if token.word in (STRING, QUOTED) else token.word for token in sql)
    return tuple(TEMPORARY.sub("", text) for text in texts)
