"""Which names in a query or a write are tables, by sqlglot's parse tree and scopes.

The tree only points into the tokens. No SQL is generated from it.
"""

import bisect
import functools
import itertools
import logging
import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.interface import Name, Traits
from kapso_cost.estimators.sql.reading.names import dialect_of, dotted_names, fold, is_part, name_of
from kapso_cost.estimators.sql.reading.tokens import PLACEHOLDER, STRING, Sql, contents, word_at

if TYPE_CHECKING:
    from sqlglot import exp

logging.getLogger("sqlglot").addHandler(logging.NullHandler())  # or it prints what it cannot parse

_SHAPES = {"VALUES": "V", "(": "(", ")": ")", ",": ","}
_SHAPES |= dict.fromkeys([STRING, "NULL", "TRUE", "FALSE", "-"], "c")


@dataclass(frozen=True)
class TableRef:
    """A table's name, at `sql[start:end]`."""

    start: int
    end: int
    name: Name
    has_alias: bool
    is_target: bool  # of a write
    may_rerun: bool = False  # as a subquery may, for each row
    columns: frozenset[str] | None = None  # those that may be read, in lower case. None is all


@dataclass(frozen=True)
class Parsed:
    tables: tuple[TableRef, ...]
    keys: frozenset[str]  # the columns that it joins or groups by, in lower case
    has_join: bool = False
    aliases: frozenset[tuple[str, str]] = frozenset()  # each with the column that it copies, or ""


@functools.lru_cache(maxsize=4096)
def parse(sql: Sql, traits: Traits) -> Parsed | None:
    """The tables and keys of one query or write. None if sqlglot cannot parse it."""
    from sqlglot import exp
    from sqlglot.errors import SqlglotError

    texts = [_for_parser(sql, at) for at in range(len(sql))]
    for start, end in _constant_rows(sql):
        texts[start:end] = [""] * (end - start)
    try:
        [tree] = dialect_of(traits).parse("".join(texts))
        if tree is None or isinstance(tree, exp.Command | exp.Alias | exp.Column):
            return None
        tables, keys = list(_stored_tables(tree, traits)), frozenset(_keys(tree))
    except (SqlglotError, RecursionError, ValueError, LookupError, AttributeError, TypeError):
        return None  # on syntax that it does not expect, it can fail in any way
    ends = list(itertools.accumulate(map(len, texts)))
    spans = {at: span for span in dotted_names(sql) for at in range(*span)}
    found = {}
    for table in tables:
        if "start" not in table.this.meta:
            return None
        at = bisect.bisect_right(ends, table.this.meta["start"])
        in_string = sql[at].word == STRING  # which names a file only if no table has that name
        if span := (at, at + 1) if in_string else spans.get(at):
            start, end = span
            alias = table.args.get("alias")
            has_alias = bool(alias and alias.this and alias.this.meta) and is_part(
                word_at(sql, end)
            )
            name = (
                (fold(contents(sql[at], traits), True, traits),)
                if in_string
                else name_of(sql[start:end], traits)
            )
            found[start] = TableRef(
                start, end, name, has_alias, _is_target(table), _may_rerun(table), _columns(table)
            )
    changes_by_another = isinstance(tree, exp.Update | exp.Delete | exp.Merge) and len(found) > 1
    has_join = changes_by_another or bool(tree.find(exp.Join))
    mentions = tuple(found[start] for start in sorted(found))
    return Parsed(mentions, keys, has_join, frozenset(_aliases(tree)))


def is_whole_table(sql: Sql, at: int) -> bool:
    """Whether this is the word in `TABLE name`, which stands for a query."""
    return (
        word_at(sql, at) == "TABLE"
        and word_at(sql, at - 1) not in (".", "AS", "INTO", "TEMP", "TEMPORARY", "UNLOGGED")
        and (is_part(word_at(sql, at + 1)) or word_at(sql, at + 1) == STRING)
    )


def _for_parser(sql: Sql, at: int) -> str:
    token = sql[at]
    if token.word == PLACEHOLDER:
        return " 0 "
    text = "SELECT * FROM" if is_whole_table(sql, at) else token.text  # as sqlglot 30.8 needs
    return f" {text}" if token.before else text


def _constant_rows(sql: Sql) -> Iterator[tuple[int, int]]:
    """The rows of constants after the first of a `VALUES`. They are slow to parse."""
    if any(token.word == "VALUES" for token in sql):
        shape = "".join(_SHAPES.get(t.word) or ("c" if t.word[:1].isdigit() else "?") for t in sql)
        for rows in re.finditer(r"V\([c,]*\)((?:,\([c,]*\))+)", shape):
            yield rows.span(1)


def _stored_tables(tree: Any, traits: Traits) -> Iterator["exp.Table"]:
    from sqlglot import exp
    from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
    from sqlglot.optimizer.scope import traverse_scope

    everywhere: set[str] = set()
    in_scope: dict[int, Mapping[str, object]] = {}
    if tree.find(exp.CTE):
        tree = normalize_identifiers(tree, traits.dialect)
        everywhere = {cte.alias for cte in tree.find_all(exp.CTE)}
        scopes = traverse_scope(tree)
        in_scope = {id(table): scope.cte_sources for scope in scopes for table in scope.tables}
    for table in tree.find_all(exp.Table):
        ctes: Container[str] = set() if _is_target(table) else in_scope.get(id(table), everywhere)
        if isinstance(table.this, exp.Identifier) and (table.db or table.name not in ctes):
            yield table


def _is_target(table: Any) -> bool:
    from sqlglot import exp

    node = table.parent if isinstance(table.parent, exp.Schema) else table
    return isinstance(node.parent, exp.DML | exp.Into) and node.arg_key in ("this", "tables")


def _may_rerun(node: Any) -> bool:
    from sqlglot import exp

    while node.parent:
        is_value = node.arg_key in ("expressions", "where", "having", "qualify", "on", "order")
        if isinstance(node, exp.Lateral) or (is_value and not isinstance(node, exp.CTE)):
            return True
        node = node.parent
    return False


def _columns(table: Any) -> frozenset[str] | None:
    """Every name in the table's SELECT, unless that reads columns without naming them."""
    from sqlglot import exp

    if not (select := table.parent_select) or table.find_ancestor(exp.DML):
        return None
    names, whole_row = set(), table.alias_or_name.lower()
    for node in select.walk(
        prune=lambda node: isinstance(node, exp.With) and node.parent is select
    ):
        is_star = isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count)
        is_row = isinstance(node, exp.Column) and node.name.lower() == whole_row
        is_natural = isinstance(node, exp.Join) and node.method == "NATURAL"
        is_unnamed = isinstance(node, exp.Columns | exp.Pivot | exp.PositionalColumn)
        if is_star or is_row or is_natural or is_unnamed:
            return None
        if isinstance(node, exp.Identifier):
            names.add(node.name.lower())
    return None if table.alias_column_names else frozenset(names)


def _aliases(tree: Any) -> Iterator[tuple[str, str]]:
    from sqlglot import exp

    for alias in tree.find_all(exp.Alias):
        value = alias.this
        while isinstance(value, exp.Cast | exp.Paren):
            value = value.this
        yield alias.alias.lower(), value.name.lower() if isinstance(value, exp.Column) else ""


def _keys(tree: Any) -> Iterator[str]:
    from sqlglot import exp

    for node in tree.find_all(exp.EQ, exp.Join, exp.Group):
        if isinstance(node, exp.Join):
            sides = node.args.get("using") or []
        elif isinstance(node, exp.Group):
            listed = node.parent.expressions if node.parent else []
            by_number = {str(n): each.unalias() for n, each in enumerate(listed, 1)}
            sides = [by_number.get(key.name, key) for key in node.expressions]
        else:
            sides = [node.left, node.right]
            sides = sides if all(isinstance(side, exp.Column) for side in sides) else []
        yield from (side.name.lower() for side in sides)
