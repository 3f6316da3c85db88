"""Comparing two scratch tables inside the warehouse, with SQL that is linear in their columns.

    1. Sum the hashes of each table's rows, in buckets. If all agree, the rows are the same.
    2. Sum the hashes of each column, to name those that differ.
    3. If only floats do, pair the rows up, and see whether each pair is within the tolerance.
    4. Count the rows that only one table has, in the buckets that differ, and show a few.

Hashes are added, because under XOR a repeated row would cancel itself.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kapso_cost.contract.text import clip, one_line
from kapso_cost.estimators.interface import Name
from kapso_cost.estimators.proof.columns import Column, hash_of
from kapso_cost.estimators.proof.reading import type_named
from kapso_cost.estimators.proof.scratch import Scratch
from kapso_cost.estimators.sql.reading.tokens import render, verbatim

SAMPLE_ROWS = 6
_LONGEST_VALUE, _LONGEST_ROW = 60, 400
_BUCKETS = 256
_MOST_COUNTED = 500_000  # rows, in the buckets that differ. With more, only some are looked at.
_COLUMNS_AT_ONCE = 200  # PostgreSQL cannot store a row of many more sums
_SHOWN_COLUMNS = _SORTED_FLOATS = 20


@dataclass(frozen=True)
class Difference:
    """`missing_rows` and `extra_rows` are None where there were too many to count."""

    base_rows: int = 0
    rows: int = 0
    missing_rows: int | None = 0
    extra_rows: int | None = 0
    columns: tuple[str, ...] = ()
    sample: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return (self.missing_rows, self.extra_rows) != (0, 0) or self.rows != self.base_rows

    def in_words(self) -> str:
        missing, extra = self.missing_rows, self.extra_rows
        if self.rows == self.base_rows:
            where = f": see {clip(', '.join(self.columns), 300)}" if self.columns else ""
            count = "many" if missing is None else f"{missing:,}"
            return f"it differs in {count} of {self.rows:,} rows{where}"
        counts = "" if missing is None else f": {missing:,} missing, and {extra:,} extra"
        return f"its rows number {self.rows:,}, and the base's {self.base_rows:,}{counts}"


class Comparison:
    def __init__(self, scratch: Scratch, base: Name, head: Name, columns: Sequence[Column]) -> None:
        self._scratch, self._columns = scratch, columns
        self._tables = {"base": render(scratch.named(base)), "head": render(scratch.named(head))}

    def is_identical(self) -> bool:
        """Step 1 alone, which allows floats no tolerance."""
        answer = self._scratch.ask(" UNION ALL ".join(map(self._digest, self._tables)))
        self._buckets: dict[str, dict[int, tuple[int, Any]]] = {side: {} for side in self._tables}
        for side, bucket, rows, hashes in answer:
            self._buckets[side][int(bucket)] = int(rows), hashes
        base, head = (sum(rows for rows, _ in each.values()) for each in self._buckets.values())
        self.counts = Difference(base, head)
        return self._buckets["base"] == self._buckets["head"]

    def difference(self, shows_rows: bool) -> Difference:
        """The other steps, once `is_identical` has said no."""
        base, head = self._buckets.values()
        if self.counts and any(base[n] == head.get(n) for n in base):
            return self._count(self._columns, (), shows_rows)  # other rows agree in every column
        counts, unlike = self.counts, list(self._unlike_columns())
        floats = [column for column in self._columns if column.tolerance]
        noisy = [column for column in unlike if column.tolerance]
        if counts.rows == counts.base_rows and floats and noisy == unlike:
            near, far = self._pair_floats(floats)
            if near == counts.rows:
                return counts
            kept = [each for each in self._columns if each in far or each not in noisy]
            found = self._count(kept, far, shows_rows)
            return replace(found, missing_rows=counts.rows - near, extra_rows=counts.rows - near)
        exact = [column for column in unlike if column not in noisy]
        kept = [column for column in self._columns if not exact or column not in noisy]
        return self._count(kept, exact or unlike, shows_rows)

    def _digest(self, side: str) -> str:
        once = self._scratch.traits.unpruned  # or the hash is worked out again for each use
        hashed = f"SELECT {self._hash(side, self._columns)} AS h FROM {self._tables[side]} {once}"
        return f"""SELECT '{side}' AS side, ABS(MOD(h, {_BUCKETS})) AS bucket, COUNT(*) AS n,
            SUM(h) AS hashes FROM ({hashed}) AS hashed GROUP BY 2"""

    def _hash(self, side: str, columns: Sequence[Column]) -> str:
        return hash_of([c.hashed.format(getattr(c, side)) for c in columns], self._scratch.traits)

    def _unlike_columns(self) -> Iterator[Column]:
        def sums(side: str, some: Sequence[Column]) -> str:
            listed = _listed(f"SUM({self._hash(side, [c])}) AS c{n}" for n, c in enumerate(some))
            return f"SELECT {listed} FROM {self._tables[side]}"

        for some in _in_groups(self._columns):
            first, second = self._scratch.ask(
                f"{sums('base', some)} UNION ALL {sums('head', some)}"
            )
            yield from (column for column, a, b in zip(some, first, second, strict=True) if a != b)

    def _count(self, kept: Sequence[Column], unlike: Sequence[Column], shows: bool) -> Difference:
        """Count and show the rows that only one side has, going by the columns in `kept`."""
        base, head = self._buckets.values()
        buckets = [n for n in range(_BUCKETS) if base.get(n) != head.get(n)]
        if len(kept) < len(self._columns):  # whose hash has other buckets
            buckets = list(range(_BUCKETS))
        most = max(1, _MOST_COUNTED * _BUCKETS // max(self.counts.rows, self.counts.base_rows))
        found = replace(self.counts, columns=tuple(dict.fromkeys(each.name for each in unlike)))
        if len(buckets) > most:
            found = replace(found, missing_rows=None, extra_rows=None)
            if not shows:
                return found
        first = list(dict.fromkeys([*unlike[: _SHOWN_COLUMNS // 2], *self._columns]))[
            :_SHOWN_COLUMNS
        ]
        shown = [column for column in self._columns if column in first] if shows else []
        table = self._remaining(kept, shown, buckets[:most])
        if len(buckets) <= most:
            [[missing, extra]] = self._scratch.ask(f"""
                SELECT SUM(GREATEST(-net, 0)) AS missing, SUM(GREATEST(net, 0)) AS extra
                FROM {table}""")
            found = replace(found, missing_rows=int(missing or 0), extra_rows=int(extra or 0))
        return replace(found, sample=tuple(self._sample(table, shown))) if shows else found

    def _remaining(
        self, kept: Sequence[Column], shown: Sequence[Column], buckets: list[int]
    ) -> str:
        """A table of the rows that one side has more often, with the values to show."""
        text, where = type_named("TEXT", self._scratch.traits), _listed(map(str, buckets))
        sides = []
        for side, sign in (("base", -1), ("head", 1)):
            hashed = self._hash(side, kept)
            values = (self._as_text(getattr(c, side), c, n, text) for n, c in enumerate(shown))
            sides.append(f"""
                SELECT {_listed([f"{sign} AS side", f"{hashed} AS h", *values])}
                FROM {self._tables[side]} WHERE ABS(MOD({hashed}, {_BUCKETS})) IN ({where})""")
        listed = _listed(["SUM(side) AS net", *(f"MIN(v{n}) AS v{n}" for n in range(len(shown)))])
        query = f"""SELECT {listed} FROM ({" UNION ALL ".join(sides)}) AS sides
            GROUP BY h HAVING SUM(side) <> 0"""
        return render(self._scratch.named(self._scratch.store(verbatim(query), is_ours=True)))

    def _as_text(self, value: str, column: Column, number: int, text: str) -> str:
        is_encoded = column.hashed != "{0}" and self._scratch.traits.text_hash == "{}"
        value = column.hashed.format(value) if is_encoded and not column.is_text else value
        return f"SUBSTR(CAST({value} AS {text}), 1, {_LONGEST_VALUE + 1}) AS v{number}"

    def _sample(self, table: str, shown: Sequence[Column]) -> Iterator[str]:
        order = _listed([*(f"v{n}" for n in range(len(shown))), "net"])
        rows = self._scratch.ask(f"SELECT * FROM {table} ORDER BY {order} LIMIT {SAMPLE_ROWS}")
        for net, *values in sorted(rows, key=lambda row: (str(row[1:]), row[0])):
            cells = (f"{c.name}={_shown(v, c)}" for c, v in zip(shown, values, strict=True))
            times = f" ({abs(int(net)):,} times)" if abs(net) > 1 else ""
            yield f"{'+' if net > 0 else '-'} {clip(one_line(_listed(cells)), _LONGEST_ROW)}{times}"

    def _pair_floats(self, floats: Sequence[Column]) -> tuple[int, list[Column]]:
        """The fewest pairs of rows that are near in any group of columns, and the far columns.

        Floats are paired in order and then compared, as rounding would part close neighbours.
        """
        near, far = self.counts.rows, []
        for some in _in_groups(floats):
            flags = [
                f"CASE WHEN {_is_near(n, c)} THEN 0 ELSE 1 END AS far{n}"
                for n, c in enumerate(some)
            ]
            names = [f"far{n}" for n in range(len(some))]
            largest = (
                f"MAX(CASE WHEN ABS({c.base}) < 1e308 THEN ABS({c.base}) END) AS top{n}"
                for n, c in enumerate(some)
            )
            sums = _listed(f"SUM({name}) AS {name}" for name in names)
            [[pairs, *counts]] = self._scratch.ask(f"""
                SELECT SUM(1 - GREATEST(0, {_listed(names)})) AS near, {sums} FROM (
                    SELECT {_listed(flags)} FROM ({self._ranked("base", floats, some)}) AS a
                    JOIN ({self._ranked("head", floats, some)}) AS b
                        ON a.h = b.h AND a.place = b.place
                    CROSS JOIN (SELECT {_listed(largest)} FROM {self._tables["base"]}) AS tops
                ) AS paired""")
            near = min(near, int(pairs or 0))
            far += [column for column, count in zip(some, counts, strict=True) if count]
        return near, far

    def _ranked(self, side: str, floats: Sequence[Column], some: Sequence[Column]) -> str:
        """Number the rows whose other values are the same.

        Where there are several floats, noise in the first must not decide the order. So a coarse
        scale comes first, whose steps are at no round number.
        """
        coarse = """CASE WHEN ABS({0}) > 1e-9
            THEN SIGN({0}) * FLOOR(LN(ABS({0})) * 1e6 + 30000000.5)
            WHEN {0} IS NOT NULL THEN 0 END"""
        keys = [getattr(column, side) for column in floats[:_SORTED_FLOATS]]
        order = _listed([*map(coarse.format, keys if keys[1:] else ()), *keys])
        exact = self._hash(side, [column for column in self._columns if not column.tolerance])
        values = _listed(f"{getattr(column, side)} AS f{n}" for n, column in enumerate(some))
        return f"""SELECT {exact} AS h, {values},
            ROW_NUMBER() OVER (PARTITION BY {exact} ORDER BY {order}) AS place
            FROM {self._tables[side]}"""


def _is_near(number: int, column: Column) -> str:
    """With `<` and the smaller value, nothing is near an infinity or a NaN but itself."""
    a, b, tolerance = f"a.f{number}", f"b.f{number}", column.tolerance
    gap = f"ABS({a} - {b})"
    exact_up_to = "1e15" if tolerance < 1e-6 else "1e4"  # a large 32-bit float is always whole
    are_whole = f"{a} = FLOOR({a}) AND {b} = FLOOR({b}) AND ABS({a}) < {exact_up_to}"
    is_noise = f"{gap} < {tolerance:g} AND {gap} < {tolerance * 1e-5:.0e} * top{number}"
    return f"""({a} IS NOT DISTINCT FROM {b}) OR ({is_noise})
        OR ({gap} < {tolerance:g} * LEAST(ABS({a}), ABS({b})) AND NOT ({are_whole}))"""


def _in_groups(columns: Sequence[Column]) -> Iterator[Sequence[Column]]:
    return (columns[at : at + _COLUMNS_AT_ONCE] for at in range(0, len(columns), _COLUMNS_AT_ONCE))


def _listed(parts: Iterable[str]) -> str:
    return ", ".join(parts)


def _shown(value: str | None, column: Column) -> str:
    return (
        "NULL" if value is None else clip(repr(value) if column.is_text else value, _LONGEST_VALUE)
    )
