"""The queries that compare two results inside the warehouse, and what their answers mean.

Each has both results in one statement, so both see one clock and one state of the data.

    rows     both results, each row marked with its side
    ranked   with floats: each side's rows numbered, among those whose other values are the same
    paired   one row for each set of values, and rank, with how often each side has it
    judged   whether the floats of a pair are too far apart
    counted  how many rows each pair leaves missing or extra
    left     those that leave some. All others become one row, which only carries their count
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from kapso_cost.contract.text import clip, one_line
from kapso_cost.estimators.sql.creates import with_names
from kapso_cost.estimators.sql.tokens import Sql, compose
from kapso_cost.estimators.values import Traits
from kapso_cost.estimators.verifying.columns import Column

SAMPLE_ROWS = 6
_LONGEST_VALUE, _LONGEST_ROW = 60, 400


@dataclass(frozen=True)
class Difference:
    base_rows: int = 0
    rows: int = 0
    missing_rows: int = 0
    extra_rows: int = 0
    columns: tuple[str, ...] = ()
    sample: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.missing_rows or self.extra_rows or self.rows != self.base_rows)


class Comparer:
    def __init__(self, columns: Sequence[Column], traits: Traits) -> None:
        self._traits = traits
        self._columns = {f"c{number}": column for number, column in enumerate(columns, 1)}
        self._floats = [key for key, column in self._columns.items() if column.tolerance]
        self._exact = [key for key in self._columns if key not in self._floats]

    def digests(self, base: Sql, ours: Sql) -> Sql:
        """A quick query that can show two results to be the same, and never that they differ.

        Hashes are added, because under XOR a repeated row would cancel itself.
        """
        salt = str(int.from_bytes(os.urandom(3), "big"))
        values = (column.hashed.format(key) for key, column in self._columns.items())
        hashed = self._traits.row_hash.format(_listed([salt, *values]))
        side = f"SELECT COUNT(*), SUM({hashed}) FROM ( {{}} ) AS hashed"
        return compose(f"{side} UNION ALL {side}", self._named(base), self._named(ours))

    def read_digests(self, answer: Sequence[Sequence[Any]]) -> Difference | None:
        """None unless they show that there is no difference."""
        first, second = map(tuple, answer)
        return Difference(int(first[0]), int(first[0])) if first == second else None

    def count(self, base: Sql, ours: Sql) -> Sql:
        """A query for one number: how many rows are missing or extra. NULL if there are no rows."""
        query = f"SELECT SUM(missing + extra) FROM ( {self._counted()} ) AS counted"
        return compose(query, self._named(base), self._named(ours))

    def details(self, base: Sql, ours: Sql) -> Sql:
        """A query for a few rows that differ, each of which also has the counts and columns."""
        values = [*self._exact, *(f"{key}_{side}" for key in self._floats for side in "br")]
        kept = (f"CASE WHEN missing + extra > 0 THEN {key} END AS v_{key}" for key in values)
        sums = (f"SUM({each}) AS sum_{each}" for each in ("in_b", "in_r", "missing", "extra"))
        far = (f"MAX({key}_far) AS {key}_off" for key in self._floats)
        groups = _listed(map(str, range(1, len(values) + 1)))
        left = f"""SELECT {_listed([*kept, *sums, *far])}
            FROM ( {self._counted()} ) AS counted GROUP BY {groups}"""
        net = "SUM(sum_extra - sum_missing) OVER (PARTITION BY v_{0}) AS {0}_off"
        left = (
            f"SELECT {_listed(['*', *map(net.format, self._exact)])} FROM ( {left} ) AS remaining"
        )
        totals = (f"SUM(sum_{each}) OVER ()" for each in ("in_b", "in_r", "missing", "extra"))
        flags = (f"MAX(ABS({key}_off)) OVER ()" for key in self._columns)
        shown = [f"v_{key}" for key in values]
        query = f"""SELECT {_listed([*totals, *flags, "sum_missing", "sum_extra", *shown])}
            FROM ( {left} ) AS flagged
            ORDER BY SIGN(sum_missing + sum_extra) DESC, {_listed(shown)} LIMIT {SAMPLE_ROWS}"""
        return compose(query, self._named(base), self._named(ours))

    def read_details(self, answer: Sequence[Sequence[Any]]) -> Difference:
        if not answer:  # neither side has a row
            return Difference()
        end = 4 + len(self._columns)
        base_rows, rows, missing, extra = map(int, answer[0][:4])
        flags = zip(self._columns.values(), answer[0][4:end], strict=True)
        columns = tuple(column.name for column, flag in flags if flag)
        sample = tuple(line for row in answer for line in self._lines(*row[end:]))
        return Difference(base_rows, rows, missing, extra, columns, sample[:SAMPLE_ROWS])

    def _lines(self, missing: Any, extra: Any, *values: Any) -> Iterable[str]:
        exact, floats = values[: len(self._exact)], values[len(self._exact) :]
        for sign, count, own in (("-", missing, floats[::2]), ("+", extra, floats[1::2])):
            row = dict(zip([*self._exact, *self._floats], [*exact, *own], strict=True))
            cells = (f"{column.name}={_shown(row[key])}" for key, column in self._columns.items())
            times = f" ({int(count):,} times)" if count > 1 else ""
            if count:
                yield f"{sign} {clip(one_line(_listed(cells)), _LONGEST_ROW)}{times}"

    def _named(self, query: Sql) -> Sql:
        """By position, as a result may repeat a name, or have none that SQL can write."""
        return with_names(query, tuple(map(compose, self._columns)), self._traits)

    def _counted(self) -> str:
        values = _listed(f"{c.compared.format(key)} AS {key}" for key, c in self._columns.items())
        rows = f"""SELECT 1 AS is_base, {values} FROM ( {{}} ) AS base_rows
            UNION ALL SELECT 0 AS is_base, {values} FROM ( {{}} ) AS ref_rows"""
        listed = [*self._exact, "SUM(is_base) AS in_b", "SUM(1 - is_base) AS in_r"]
        for key in self._floats:
            listed.append(f"MAX(CASE WHEN is_base = 1 THEN {key} END) AS {key}_b")
            listed.append(f"MAX(CASE WHEN is_base = 0 THEN {key} END) AS {key}_r")
            listed.append(f"MAX({key}_top) AS {key}_largest")
        rows, groups = (self._ranked(rows), ["place"]) if self._floats else (rows, [])
        paired = f"""SELECT {_listed(listed)} FROM ( {rows} ) AS ranked
            GROUP BY {_listed([*self._exact, *groups])}"""
        far = [
            f"CASE WHEN in_b <> in_r OR {self._is_near(key)} THEN 0 ELSE 1 END AS {key}_far"
            for key in self._floats
        ]
        judged = f"SELECT *, {_listed(far)} FROM ( {paired} ) AS paired" if far else paired
        is_far = [f"{key}_far" for key in self._floats]
        return f"""SELECT *, GREATEST({_listed(["in_b - in_r", "0", *is_far])}) AS missing,
            GREATEST({_listed(["in_r - in_b", "0", *is_far])}) AS extra
            FROM ( {judged} ) AS judged"""

    def _ranked(self, rows: str) -> str:
        """Floats are paired in order and then compared, as rounding would part close neighbours.

        Where there are several, noise in the first must not decide the order. So a coarse scale
        comes first, whose steps are at no round number.
        """
        coarse = """CASE WHEN ABS({0}) > 1e-9
            THEN SIGN({0}) * FLOOR(LN(ABS({0})) * 1e6 + 30000000.5)
            WHEN {0} IS NOT NULL THEN 0 END"""
        order = [*map(coarse.format, self._floats if self._floats[1:] else ()), *self._floats]
        largest_finite = "MAX(CASE WHEN ABS({0}) < 1e308 THEN ABS({0}) END) OVER () AS {0}_top"
        tops = map(largest_finite.format, self._floats)
        return f"""SELECT *, {_listed(tops)}, ROW_NUMBER() OVER
            (PARTITION BY {_listed(["is_base", *self._exact])} ORDER BY {_listed(order)}) AS place
            FROM ( {rows} ) AS both_sides"""

    def _is_near(self, key: str) -> str:
        """With `<` and the smaller value, nothing is near an infinity or a NaN but itself."""
        a, b, tolerance = f"{key}_b", f"{key}_r", self._columns[key].tolerance
        gap = f"ABS({a} - {b})"
        are_whole = f"{a} = FLOOR({a}) AND {b} = FLOOR({b}) AND ABS({a}) < 1e15"
        is_noise = f"{gap} < {tolerance:g} AND {gap} < {tolerance * 1e-5:.0e} * {key}_largest"
        return f"""({a} IS NOT DISTINCT FROM {b}) OR ({is_noise})
            OR ({gap} < {tolerance:g} * LEAST(ABS({a}), ABS({b})) AND NOT ({are_whole}))"""


def _listed(parts: Iterable[str]) -> str:
    return ", ".join(parts)


def _shown(value: object) -> str:
    text = repr(value) if isinstance(value, str) else "NULL" if value is None else str(value)
    return clip(text, _LONGEST_VALUE)
