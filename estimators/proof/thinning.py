"""The inputs of the earlier trial: fewer rows than today, and in another order.

Each loses its rows after one moment, so that those arrive as new ones. It also loses a hashed share
of the older ones, which so arrive late, unless they are declared to arrive in time order.
"""

import datetime
import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from kapso_cost.estimators.interface import Name, Traits
from kapso_cost.estimators.proof import columns as types
from kapso_cost.estimators.proof.reading import type_named
from kapso_cost.estimators.proof.scratch import Columns, Scratch, all_of
from kapso_cost.estimators.sql.reading.names import quoted
from kapso_cost.estimators.sql.reading.tokens import Sql, compose, render, verbatim

# The share of the older rows that stay. A large table keeps fewer, so that this trial is quick.
_MOST_KEPT, _LEAST_KEPT, _ENOUGH_ROWS = 0.9, 0.03, 300_000
_LAST_DAYS = 60
_HASHED_COLUMNS = 30


@dataclass(frozen=True)
class Clues:
    """What the items say about their inputs. Columns are in lower case."""

    inputs: Sequence[Name]
    in_order: Collection[Name]  # the inputs that lose only their newest rows
    declared: Mapping[Name, str]  # each one's time, as by dbt's `event_time`
    compared: Collection[str]  # the columns that an incremental filter may compare
    mentioned: Collection[str]
    extremes: Collection[tuple[str, str]]  # each MIN or MAX of a column that the change removes


@dataclass(frozen=True)
class _Input:
    source: str  # its rows, as they stand after FROM
    columns: Columns
    rows: int
    time: str = ""  # SQL for when a row arrives
    is_certain: bool = False  # whether that is declared or compared, and not a guess
    is_number: bool = False
    moment: str = ""  # SQL for a time with some of its rows on each side
    first: str = ""
    last: str = ""
    is_compared: bool = False  # by an incremental filter


class Thinner:
    def __init__(self, scratch: Scratch, clues: Clues) -> None:
        self._scratch, self._traits, self._clues = scratch, scratch.traits, clues
        self._tables: dict[str, Name] = {}
        self._input = functools.cache(self._look_at)

    def __call__(self, source: Sql, name: Name) -> Name:
        """The thinned copy of a stored table or, with no name, of a file."""
        if (text := render(source)) not in self._tables:
            self._tables[text] = self._thin(self._input(text, name), name)
        return self._tables[text]

    def or_empty(self, emptied: Collection[Name], source: Sql, name: Name) -> Name:
        """The same, but with no rows if it is one of `emptied`."""
        thinned, text = self(source, name), f"{render(source)} LIMIT 0"
        if name not in emptied:
            return thinned
        if text not in self._tables:
            empty = compose("SELECT * FROM {} LIMIT 0", self._scratch.named(thinned))
            self._tables[text] = self._scratch.store(empty)
        return self._tables[text]

    def _thin(self, found: _Input, name: Name) -> Name:
        conditions = ["1 = 1"]
        in_order = name in self._clues.in_order
        if moment := self._moment_for(found, in_order):
            conditions.append(f"({found.time} <= {moment} OR {found.time} IS NULL)")
        if not in_order:
            share = min(_MOST_KEPT, max(_LEAST_KEPT, _ENOUGH_ROWS / max(found.rows, 1)))
            row_id = _row_id(self._scratch, name)  # which is far quicker to hash than the values
            hashed = (
                types.hash_of([row_id], self._traits)
                if row_id
                else _hash(found.columns, self._traits)
            )
            shift = 37 * len(self._tables)  # so that a copy of a table loses other rows
            conditions.append(f"MOD(ABS(MOD({hashed}, 100)) + {shift}, 100) < {round(share * 100)}")
            conditions += self._without_extremes(found)
        rows = f"SELECT * FROM {found.source} WHERE {' AND '.join(conditions)}"
        return reordered(self._scratch, rows, found.columns, name)

    def _moment_for(self, found: _Input, in_order: bool) -> str:
        """The moment that is common to all inputs, unless this one would keep all or nothing."""
        if found.is_number:
            return found.moment if found.is_certain or not in_order else ""
        common = self._common
        if in_order and not (
            common and found.moment and (found.is_certain or found.first < common)
        ):
            return ""
        fits = common and (in_order or found.first <= common < found.last)
        return found.moment and f"CAST('{common if fits else found.moment}' AS {self._timestamp})"

    @functools.cached_property
    def _common(self) -> str:
        named = ((render(self._scratch.named(name)), name) for name in self._clues.inputs)
        timed = [each for each in itertools.starmap(self._input, named) if not each.is_number]
        timed = [each for each in timed if each.moment]
        # The input that a filter compares must get new rows, or that filter is never tried.
        ranks = {(e.is_compared, e.is_certain, e.rows): e.moment for e in timed}
        return ranks[max(ranks)] if ranks else ""

    @property
    def _timestamp(self) -> str:
        return type_named("TIMESTAMP", self._traits)

    def _look_at(self, source: str, name: Name) -> _Input:
        stored = self._scratch.session.describe(name) if name else None
        if stored and stored.required_filter:
            source = f"({render(all_of(self._scratch.session, name))}) AS whole"
        columns = self._scratch.columns_in(source)
        [[rows]] = self._scratch.ask(f"SELECT COUNT(*) AS n FROM {source}", is_ours=False)
        column, is_certain, is_number = self._time_of(name, columns)
        if not column or not rows:
            return _Input(source, columns, rows)
        time = render(quoted(column, self._traits))
        if is_number:  # such as an id. The moment is just under its greatest value.
            moment = f"(SELECT MAX({time}) - (MAX({time}) - MIN({time})) / 20.0 FROM {source})"
            return _Input(source, columns, rows, time, is_certain, True, moment)
        time = f"CAST({time} AS {self._timestamp})"
        span, is_compared = self._span(source, time), column.lower() in self._clues.compared
        return _Input(source, columns, rows, time, is_certain, False, *span, is_compared)

    def _time_of(self, name: Name, columns: Columns) -> tuple[str, bool, bool]:
        """The column for a row's arrival, whether that is certain, and whether it is a number."""
        clues = self._clues
        times = [column for column, kind in columns if types.is_time(kind, self._traits)]
        numbers = [column for column, kind in columns if types.is_whole(kind, self._traits)]
        choices = [
            ([clues.declared.get(name, "").lower()], [*times, *numbers], True),
            (clues.compared, [*times, *numbers], True),
            (clues.mentioned, times, False),
        ]
        for wanted, among, is_certain in choices:
            for column in (each for each in among if each.lower() in wanted):
                return column, is_certain, column in numbers
        return next(iter([*times, *numbers]), ""), False, not times

    def _span(self, source: str, time: str) -> tuple[str, str, str]:
        """A late moment with rows on both sides, and the first and last time, all as text."""
        text = type_named("TEXT", self._traits)
        days = self._scratch.ask(
            f"""
            SELECT CAST(MIN(t) AS {text}) AS a, CAST(MAX(t) AS {text}) AS b,
                CAST(MIN(MIN(t)) OVER () AS {text}) AS c
            FROM (SELECT {time} AS t FROM {source}) AS times WHERE t IS NOT NULL
            GROUP BY CAST(t AS DATE) ORDER BY MIN(t) DESC LIMIT {_LAST_DAYS}""",
            is_ours=False,
        )
        spans = sorted((a[:19], b[:19]) for a, b, _ in days if a[:4].isdecimal() and a[4] == "-")
        if not spans:
            return "", "", ""
        moment = moment_among(spans)
        return moment, str(days[0][2])[:19].replace("T", " "), spans[-1][1].replace("T", " ")

    def _without_extremes(self, found: _Input) -> list[str]:
        """So that a value which is written in the place of its `MIN` or `MAX` shows."""
        named = {name.lower(): render(quoted(name, self._traits)) for name, _ in found.columns}
        extremes = [
            (f, named[column]) for f, column in sorted(self._clues.extremes) if column in named
        ]
        return [f"{c} IS DISTINCT FROM (SELECT {f}({c}) FROM {found.source})" for f, c in extremes]


def moment_among(days: Sequence[tuple[str, str]]) -> str:
    """A late time that splits a day or else a month. `days` has the first and last time of each.

    The newest day is the last choice, so that the new rows also fall on a day of their own.
    """
    spans = [tuple(map(datetime.datetime.fromisoformat, day)) for day in days]
    split = [first + (last - first) / 2 for first, last in [spans[-1], *spans[:-1]] if first < last]
    pairs = [(day[1], later[0]) for day, later in itertools.pairwise(spans)]
    in_a_month = [end for end, start in pairs if (end.year, end.month) == (start.year, start.month)]
    moments = split or in_a_month or [end for end, _ in pairs]
    return moments[-1].isoformat(" ", "seconds") if moments else ""


def reordered(scratch: Scratch, rows: str, columns: Columns, name: Name) -> Name:
    """Store the rows of a table backwards, or else shuffled, with an index where it has one."""
    traits, stored = scratch.traits, None if scratch.holds(name) else scratch.session.describe(name)
    order = _row_id(scratch, name) or _hash(columns, traits)
    table = scratch.store(verbatim(f"{rows} ORDER BY {order} DESC"))
    for column in sorted(stored.layout) if stored and traits.has_indexes else ():
        scratch.write(scratch.indexing(table, compose("( {} )", quoted(column, traits))))
    return table


def _row_id(scratch: Scratch, name: Name) -> str:
    """The column for a row's position, if the engine gives this table one."""
    if scratch.holds(name):
        return scratch.traits.row_id
    stored = scratch.session.describe(name)
    return scratch.traits.row_id if stored and stored.kind == "table" else ""


def _hash(columns: Columns, traits: Traits) -> str:
    return types.row_hash(columns[:_HASHED_COLUMNS], traits)
