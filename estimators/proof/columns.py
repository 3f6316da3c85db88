"""Whether two results have the same columns, and how the values of each are compared."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kapso_cost.contract.text import clip
from kapso_cost.estimators.interface import Traits
from kapso_cost.estimators.proof.reading import type_named
from kapso_cost.estimators.proof.scratch import Columns
from kapso_cost.estimators.sql.reading.names import quoted
from kapso_cost.estimators.sql.reading.tokens import render

# By sqlglot's names for types. Any other type is compared as text.
_TOLERANCES = {"DOUBLE": 1e-9, "FLOAT": 1e-6}
_OF_A_SUM = 1e-3  # of 32-bit floats, each step of which rounds to seven digits
_SMALL = {f"{sign}{size}INT" for sign in ("", "U") for size in ("TINY", "SMALL", "", "BIG")}
_WHOLE = {*_SMALL, "INT128", "UINT128"}
_DECIMALS = {"DECIMAL", "BIGDECIMAL"}
_TEXTS = {"TEXT", "VARCHAR"}
_TIMES = {"DATE", "DATETIME", "TIMESTAMP", "TIMESTAMPNTZ", "TIMESTAMPLTZ", "TIMESTAMPTZ"}
_TIMES |= {"TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"}
_PLAIN = {*_SMALL, *_TOLERANCES, "BOOLEAN", "DATE"}
_SALT = str(int.from_bytes(os.urandom(3), "big"))


@dataclass(frozen=True)
class Column:
    """A column of two tables. `hashed` is SQL, with `{0}` for its value in either."""

    name: str
    base: str
    head: str
    hashed: str
    is_text: bool
    tolerance: float = 0  # as a share of the value, if it is a float


def mismatches(base: Columns, ours: Columns, traits: Traits) -> Iterator[tuple[str, str]]:
    """Yield each column that keeps two results from being the same, with a clause on it."""
    old, new = [name for name, _ in base], [name for name, _ in ours]
    before, after = dict(base), dict(ours)
    yield from ((name, f"it lacks the column {name}") for name in old if name not in after)
    yield from ((name, f"it has a new column, {name}") for name in new if name not in before)
    if old != new and before.keys() == after.keys():
        moved = [a for a, b in zip(old, new, strict=False) if a != b] or new
        yield from ((name, "its columns are in another order") for name in moved)
    kinds = zip(base, ours, strict=True) if old == new else ()
    for (name, was), (_, kind) in kinds:
        if not are_comparable(was, kind, traits):
            yield name, f"{name} was {clip(was, 80)}, and is now {clip(kind, 80)}"


def are_comparable(before: str, after: str, traits: Traits) -> bool:
    """Whether a type may take the place of another. It may not cut a text, or round a decimal."""
    (_, old), (kind, new) = _kind(before, traits), _kind(after, traits)
    if kind in _TEXTS and new and int(new[0]) < int(next(iter(old), 2**31)):
        return False
    if kind in _DECIMALS and len(old) == len(new) == 2 and int(new[1]) < int(old[1]):
        return False
    return before == after or bool(_families(before, traits) & _families(after, traits))


def paired(
    name: str, base: tuple[str, str], head: tuple[str, str], traits: Traits, is_summed: bool
) -> Column:
    """`base` and `head` have the column's name in each table, and its type there."""
    kind = _kind(base[1], traits)[0]
    tolerance = _OF_A_SUM if kind == "FLOAT" and is_summed else _TOLERANCES.get(kind, 0)
    old, new = (render(quoted(each, traits)) for each, _ in (base, head))
    return Column(name, old, new, _hashed(base[1], head[1], traits), kind in _TEXTS, tolerance)


def hash_of(values: Sequence[str], traits: Traits) -> str:
    """SQL for a whole number of about 64 bits, whose `SUM` does not overflow."""
    if traits.row_hash:
        return traits.row_hash.format(", ".join([_SALT, *values]))
    text = type_named("TEXT", traits)
    parts = (f"COALESCE(MD5(CAST({value} AS {text})), '-')" for value in values)
    digest = f"MD5(CONCAT({', '.join([repr(_SALT), *parts])}))"
    digits = (
        f"POSITION(SUBSTRING({digest}, {at + 1}, 1) IN '123456789abcdef')"
        f" * CAST({16**at} AS DECIMAL(38, 0))"
        for at in range(12)
    )
    return f"({' + '.join(digits)})"


def row_hash(columns: Columns, traits: Traits) -> str:
    values = [_hashed(kind, kind, traits).format(render(quoted(n, traits))) for n, kind in columns]
    return hash_of(values, traits)


def is_time(written: str, traits: Traits) -> bool:
    return _kind(written, traits)[0] in _TIMES


def is_whole(written: str, traits: Traits) -> bool:
    return "whole" in _families(written, traits)


def _hashed(before: str, after: str, traits: Traits) -> str:
    """SQL that gives the same only for the same value, whatever its collation or its size."""
    kind, text = _kind(before, traits)[0], f"CAST({{0}} AS {type_named('TEXT', traits)})"
    if before != after and kind in _WHOLE | _DECIMALS:
        digits = f"CASE WHEN {text} LIKE '%.%' THEN RTRIM(RTRIM({text}, '0'), '.') ELSE {text} END"
        return traits.text_hash.format(digits)
    for pattern, template in traits.exact_by_type:
        if re.match(pattern, before, re.IGNORECASE):
            return template
    exact = traits.exact_text.format("{0}") or text
    return "{0}" if kind in _PLAIN else traits.text_hash.format(exact)


def _families(written: str, traits: Traits) -> set[str]:
    """Types of one family differ only in how large a value may be."""
    kind, sizes = _kind(written, traits)
    if kind in _DECIMALS:
        scale = sizes[1] if len(sizes) > 1 else "0"
        return {"decimal", "whole"} if not sizes or scale == "0" else {"decimal"}
    return {"whole"} if kind in _WHOLE else {"text"} if kind in _TEXTS else set()


@functools.cache
def _kind(written: str, traits: Traits) -> tuple[str, list[str]]:
    from sqlglot import exp
    from sqlglot.errors import SqlglotError

    try:
        kind = exp.DataType.build(written, dialect=traits.dialect)
    except SqlglotError:
        return "", []
    return str(getattr(kind.this, "name", "")), [size.name for size in kind.expressions]
