"""What the front end asks of an engine."""

import abc
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar

from kapso_cost.estimators.sql.dialects import Dialect
from kapso_cost.estimators.sql.names import Name
from kapso_cost.estimators.sql.tokens import Sql, compose, render

_In = TypeVar("_In")
_Out = TypeVar("_Out")

STAND_IN = "stand_in"  # the alias of made-up rows that stand for a table that is yet to be built


class MissingTable(ValueError):
    pass


@dataclass(frozen=True)
class Query:
    """One statement that has a price.

    `setup` holds the earlier statements that it depends on, such as a `USE`. `growth` says how
    many times its stored size a table is expected to have. `fallback` gives what to
    price if the engine rejects `sql`.
    """

    sql: Sql
    params: Mapping[str, object] = field(default_factory=dict)
    setup: tuple[Sql, ...] = ()
    growth: Mapping[Name, float] = field(default_factory=dict)
    fallback: Callable[[], Sql] | None = None
    is_model: bool = False  # whose rows dbt writes to a table

    def numbered(self) -> tuple[str, list[object]]:
        """Its text with `$1`, `$2` and so on for the placeholders, and their values."""
        keys = list(dict.fromkeys(token.key for token in self.sql if token.key))
        text = render(self.sql, lambda token: f"${keys.index(token.key) + 1}")
        return text, [self.params[key] for key in keys]


@dataclass(frozen=True)
class Price:
    figure: float  # in the engine's own measure
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Shape:
    """What a query is expected to give."""

    columns: Mapping[str, str]  # their types, by name
    rows: float


class Session(abc.ABC):
    """A connection that plans, and never runs. ValueError means that the SQL is at fault."""

    dialect: ClassVar[Dialect]
    workers: ClassVar[int] = 1

    @abc.abstractmethod
    def price(self, query: Query) -> Price: ...

    @abc.abstractmethod
    def home(self, setup: tuple[Sql, ...]) -> tuple[str, str]:
        """The database and the schema that a bare name is in."""

    def refresh_query(self, view: Sql, setup: tuple[Sql, ...]) -> str:
        raise ValueError("this engine has no REFRESH MATERIALIZED VIEW")

    def view_query(self, name: Name, setup: tuple[Sql, ...]) -> Sql:
        """That of the stored view with this full name. Empty if there is none, or no telling."""
        return ()

    def exists(self, table: Sql, setup: tuple[Sql, ...] = ()) -> bool:
        try:
            self.price(Query(compose("SELECT 1 FROM {} LIMIT 0", table), setup=setup))
        except ValueError as error:  # any other objection is to a table that is there
            return not isinstance(error, MissingTable)
        return True

    def map(self, function: Callable[[_In], _Out], inputs: Iterable[_In]) -> list[_Out]:
        """Side by side where the engine is remote. A failure cancels what has not started."""
        if self.workers == 1:
            return [function(each) for each in inputs]
        failures: list[Exception] = []

        def unless_failed(each: _In) -> _Out:
            if failures:  # or an outage would be waited out again, by each worker's next input
                raise failures[0]
            try:
                return function(each)
            except Exception as error:
                failures.append(error)
                raise

        with ThreadPoolExecutor(self.workers) as pool:
            return list(pool.map(unless_failed, inputs))


class SizingSession(Session):
    """One whose planner says how many rows a query gives, and so can honour `Query.growth`."""

    row_id: ClassVar[str]  # a column that every stored table has

    @abc.abstractmethod
    def shape(self, query: Query) -> Shape: ...
