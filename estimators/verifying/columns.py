"""Whether two results have the same columns, and how the values of each are compared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kapso_cost.contract.text import clip
from kapso_cost.estimators.values import Traits

Described = Sequence[tuple[str, str]]

# By sqlglot's names for types. Any other type is compared as text.
_TOLERANCES = {"DOUBLE": 1e-9, "FLOAT": 1e-6}
_SMALL = {f"{sign}{size}INT" for sign in ("", "U") for size in ("TINY", "SMALL", "", "BIG")}
_WHOLE = {*_SMALL, "INT128", "UINT128"}
_DECIMALS = {"DECIMAL", "BIGDECIMAL"}
_TEXTS = {"TEXT", "VARCHAR"}
_PLAIN = {*_SMALL, "BOOLEAN", "DATE", "DATETIME", "TIME", "TIMESTAMP"}
_PLAIN |= {"TIMESTAMPNTZ", "TIMESTAMPLTZ", "TIMESTAMPTZ"}


@dataclass(frozen=True)
class Column:
    """`compared` and `hashed` are SQL, with `{0}` for its value at either ref."""

    name: str
    compared: str
    hashed: str
    tolerance: float = 0  # as a share of the value, if it is a float


def mismatches(base: Described, ours: Described, traits: Traits) -> Iterator[tuple[str, str]]:
    """Yield each column that keeps two results from being the same, with a clause on it."""
    old, new = [name for name, _ in base], [name for name, _ in ours]
    yield from ((name, f"it lacks the column {name}") for name in old if name not in new)
    yield from ((name, f"it has a new column, {name}") for name in new if name not in old)
    if old != new and set(old) == set(new):
        moved = [a for a, b in zip(old, new, strict=False) if a != b] or new
        yield from ((name, "its columns are in another order") for name in moved)
    for (name, before), (_, after) in zip(base, ours, strict=True) if old == new else ():
        if before != after and not _families(before, traits) & _families(after, traits):
            yield name, f"{name} was {clip(before, 80)}, and is now {clip(after, 80)}"


def paired(base: Described, ours: Described, traits: Traits) -> list[Column]:
    """The columns of two results that have no `mismatches`."""
    from sqlglot import exp

    text = f"CAST({{0}} AS {exp.DataType.build('TEXT').sql(traits.dialect)})"
    exact = traits.exact_text.format("{0}") or text
    # A union of unlike numbers would round them to one type.
    digits = f"CASE WHEN {text} LIKE '%.%' THEN RTRIM(RTRIM({text}, '0'), '.') ELSE {text} END"
    columns = []
    for (name, before), (_, after) in zip(base, ours, strict=True):
        kind, _ = _kind(before, traits)
        if kind in _TOLERANCES or (kind in _PLAIN and before == after):
            columns.append(Column(name, "{0}", "{0}", _TOLERANCES.get(kind, 0)))
        elif "UNION(" in before:  # DuckDB's, whose text lacks the tag
            tagged = traits.exact_text.format("concat(CAST({0} AS TEXT), to_json({0}))")
            columns.append(Column(name, tagged, traits.text_hash.format(tagged)))
        elif kind not in _WHOLE | _DECIMALS:
            columns.append(Column(name, exact, traits.text_hash.format(exact)))
        elif before == after:
            columns.append(Column(name, "{0}", traits.text_hash.format(exact)))
        else:
            columns.append(Column(name, digits, traits.text_hash.format(digits)))
    return columns


def _families(written: str, traits: Traits) -> set[str]:
    """Types of one family differ only in how large a value may be."""
    kind, sizes = _kind(written, traits)
    if kind in _DECIMALS:
        scale = sizes[1] if len(sizes) > 1 else "0"
        return {"decimal", "whole"} if not sizes or scale == "0" else {"decimal"}
    return {"whole"} if kind in _WHOLE else {"text"} if kind in _TEXTS else set()


def _kind(written: str, traits: Traits) -> tuple[str, list[str]]:
    from sqlglot import exp
    from sqlglot.errors import SqlglotError

    try:
        kind = exp.DataType.build(written, dialect=traits.dialect)
    except SqlglotError:
        return "", []
    return str(getattr(kind.this, "name", "")), [size.name for size in kind.expressions]
