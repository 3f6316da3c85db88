"""From scripts to an estimate, whichever engine plans them."""

import abc
import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kapso_cost.contract.errors import NothingToPriceError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import one_line
from kapso_cost.contract.values import exact, non_negative
from kapso_cost.estimators.base import ReadyMade
from kapso_cost.estimators.sql.files import read_files
from kapso_cost.estimators.sql.script import Script
from kapso_cost.estimators.sql.session import Price, Query, Session, SizingSession
from kapso_cost.estimators.sql.tokens import outline, shown

TIB = 2**40
# A planner does count a series between whole numbers that are written out.
_MAKES_ROWS = re.compile(r"\b(UNNEST \(|(GENERATE_SERIES|(FROM|JOIN|,) RANGE) \((?![\d ,-]+\)))")


@dataclass(frozen=True)
class Measure:
    """An engine's figure: its key in the metadata, and how much of it the rate is for."""

    key: str
    basis: str
    per: int = 1


@dataclass(frozen=True, kw_only=True)
class SqlEstimator(ReadyMade):
    files: str = "**/*.sql"
    params: Mapping[str, object] | Sequence[object] | None = field(default=None, repr=False)
    rate: float = 1.0
    unit: str = "credits"

    def __post_init__(self) -> None:
        if not isinstance(self.files, str):
            raise TypeError(f"files must be one file, folder or glob, as text, not {self.files!r}")
        if not isinstance(self.params, Mapping | list | tuple | None):
            raise TypeError(f"params must be a dict or a list, not a {type(self.params).__name__}")
        try:
            non_negative(self.rate)
        except ValueError as error:
            raise ValueError(f"rate {error}") from None

    @property
    @abc.abstractmethod
    def _measure(self) -> Measure: ...

    @abc.abstractmethod
    def _open(self) -> contextlib.AbstractContextManager[Session]: ...

    def _estimate(self, root: Path) -> CostEstimate:
        texts = read_files(root, self.files)
        with self._open() as session:
            scripts = {name: self._script(session) for name in texts}
            for name, script in scripts.items():
                with blaming(name):
                    script.follow(texts[name])
            if not any(script.statements for script in scripts.values()):
                raise NothingToPriceError(f"there is no statement in {', '.join(texts)}")
            return self._priced(session, scripts)

    def _script(self, session: Session) -> Script:
        given = self.params or {}
        pairs = given.items() if isinstance(given, Mapping) else enumerate(given, 1)
        return Script(session, {str(key): value for key, value in pairs})

    def _priced(self, session: Session, scripts: Mapping[str, Script]) -> CostEstimate:
        prices = dict(zip(scripts, session.map(_price, scripts.items()), strict=True))
        figures = {name: price.figure for name, price in prices.items()}
        rate, per = float(self.rate), self._measure.per
        metadata = {
            self._measure.key: figures,
            "rate": rate,
            "breakdown": {name: total([figure], rate, per) for name, figure in figures.items()},
            "notes": [f"{name}: {note}" for name, price in prices.items() for note in price.notes],
        }
        amount = total(figures.values(), rate, per)
        return CostEstimate(amount, self.unit, self._measure.basis, metadata)


def _price(item: tuple[str, Script]) -> Price:
    name, script = item
    with blaming(name):
        prices = [_price_query(script.session, query) for query in script.queries]
    notes = [*script.notes, *(note for price in prices for note in price.notes)]
    words = " ".join(outline(query.sql) for query in script.queries)
    if "WITH RECURSIVE" in words:
        notes.append("No plan knows how deep a recursive query goes, so it may cost far more.")
    if isinstance(script.session, SizingSession) and _MAKES_ROWS.search(words):
        notes.append("No plan knows how long a list or a series is, so it may cost far more.")
    return Price(total(price.figure for price in prices), tuple(dict.fromkeys(notes)))


def _price_query(session: Session, query: Query) -> Price:
    try:
        return session.price(query)
    except ValueError as error:
        if not query.fallback:
            raise ValueError(f"{one_line(str(error))}, in: {shown(query.sql)}") from None
    price = _price_query(session, replace(query, sql=query.fallback(), fallback=None))
    note = (
        "A stored table lacks what it reads, so it is priced through the changed models' queries."
    )
    return Price(price.figure, (*price.notes, note))


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name} cannot be priced: {error}") from None


def total(figures: Iterable[float], rate: float = 1, per: int = 1) -> float:
    """In decimal, so that 3 rows at 0.1 do not pass a cap of 0.3."""
    return float(sum(map(exact, figures)) * exact(rate) / per)
