"""Dotted names: where one ends, what it means in a dialect, and how it is written."""

import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kapso_cost.estimators.interface import Name, Traits
from kapso_cost.estimators.sql.reading.tokens import (
    QUOTED,
    Sql,
    Token,
    contents,
    render,
    spaced,
    word_at,
)

if TYPE_CHECKING:
    from sqlglot import Dialect


@functools.cache
def dialect_of(traits: Traits) -> "Dialect":
    import sqlglot

    return sqlglot.Dialect.get_or_raise(traits.dialect)


def end_of_name(sql: Sql, start: int) -> int:
    """Where the dotted name at `start` ends. It may have dashes, or leave its schema out."""
    if not is_part(word_at(sql, start)):
        return start
    end = start + 1
    while end < len(sql):
        if sql[end].word == "." and is_part(word_at(sql, end + 1)):
            end += 2
        elif sql[end].word == "." == word_at(sql, end + 1) and is_part(word_at(sql, end + 2)):
            end += 3
        elif dashed := re.match(r"(-\w+)+\.[\w`]", _glued(sql[end : end + 12])):
            end += next(n for n in range(13) if len(_glued(sql[end : end + n])) >= dashed.end())
        else:
            break
    return end


def dotted_names(sql: Sql) -> Iterator[tuple[int, int]]:
    """Where each dotted name starts and ends. A keyword counts as a name of one part."""
    start = 0
    while start < len(sql):
        if (end := end_of_name(sql, start)) > start:
            yield start, end
        start = max(end, start + 1)


def name_at(sql: Sql, start: int) -> Sql:
    return sql[start : end_of_name(sql, start)]


def is_part(word: str) -> bool:
    return word == QUOTED or word[:1].isidentifier()


def _glued(sql: Sql) -> str:
    """The text of tokens that start with a dash, as far as the first space."""
    if not sql or sql[0].before or sql[0].word != "-":
        return ""
    return render(sql).split()[0]


def name_of(sql: Sql, traits: Traits) -> Name:
    """The parts of a relation's name, in the case by which the engine tells names apart."""
    return _name_of(tuple((token.text, token.word == QUOTED) for token in sql), traits)


@functools.lru_cache(maxsize=2**16)
def _name_of(tokens: tuple[tuple[str, bool], ...], traits: Traits) -> Name:
    parts = [("", False)]
    for text, is_quoted in tokens:
        inner = contents(Token(text, QUOTED), traits) if is_quoted else text
        first, *rest = [inner] if text.startswith('"') else inner.split(".")  # `a.b` is two parts
        if first:
            parts[-1] = (parts[-1][0] + first, is_quoted)
        parts += [(part, is_quoted) for part in rest]
    names = (fold(text, is_quoted, traits) or traits.default_schema for text, is_quoted in parts)
    return tuple(names) if tokens else ()


def fold(part: str, is_quoted: bool, traits: Traits) -> str:
    """One part of a relation's name, in the case that the engine stores it in."""
    from sqlglot import exp

    table = exp.Table(this=exp.Identifier(this=part, quoted=is_quoted), db=exp.to_identifier("d"))
    return str(dialect_of(traits).normalize_identifier(table.this).name)


def column_name(token: Token, traits: Traits) -> str:
    """A column's name as the engine would store it."""
    text = contents(token, traits)
    keeps_case = token.word == QUOTED or fold("aB", True, traits) == fold("aB", False, traits)
    return text if keeps_case else fold(text, False, traits)


@functools.lru_cache(maxsize=2**16)
def _quote(part: str, traits: Traits) -> str:
    from sqlglot import exp

    return exp.to_identifier(part, quoted=True).sql(traits.dialect)


def quoted(name: Name | str, traits: Traits) -> Sql:
    tokens: list[Token] = []
    for part in [name] if isinstance(name, str) else filter(None, name):
        tokens += [Token(".", ".", ""), Token(_quote(part, traits), QUOTED, "")]
    return spaced(tuple(tokens[1:]))
