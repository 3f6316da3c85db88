"""What running two refs showed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from kapso_cost.contract.values import Amount, Label, exact

Status = Literal["same", "new", "accepted", "differs", "unverifiable", "not run"]
_FINE = ("same", "new", "accepted")


@dataclass(frozen=True, kw_only=True)
class Terms:
    """The limits of one verification."""

    cap: float | None  # with None, it is only priced
    seconds: float
    show_rows: bool = False
    memory: int | None = None  # the bytes that an engine inside the child may hold


class ItemProof(BaseModel):
    """One file or model that a change reaches. A figure is None where nothing gave it.

    `missing_rows` are only in the base's result, and `extra_rows` only in the ref's. `sample` is
    the user's data, as text: some of those rows, or the error of a query that failed on one.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    status: Status
    reason: str = ""
    rows: int | None = None
    base_rows: int | None = None
    missing_rows: int | None = None
    extra_rows: int | None = None
    columns: tuple[str, ...] = ()  # those that differ
    measured: Amount | None = None
    base_measured: Amount | None = None
    seconds: Amount | None = None
    base_seconds: Amount | None = None
    sample: tuple[str, ...] = ()


class Proof(BaseModel):
    """Whether a ref gives the rows of its base on today's data, and what each cost to run.

    `price` is that of every query that verifying might send. If it is over `cap`, none was sent.
    `spent` is what those that were sent cost. All amounts are in `unit`.
    """

    model_config = ConfigDict(frozen=True)

    unit: Label
    cap: Amount | None
    price: Amount
    spent: Amount = 0
    items: tuple[ItemProof, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def over_cap(self) -> bool:
        return self.cap is not None and self.price > self.cap

    @property
    def same_results(self) -> bool:
        """Whether every item that the change reaches is the same, new or accepted."""
        return not self.over_cap and all(item.status in _FINE for item in self.items)

    @property
    def measured(self) -> float:
        """What the ref's items cost to run, without the comparing."""
        return _sum(item.measured for item in self.items)

    @property
    def base_measured(self) -> float:
        return _sum(item.base_measured for item in self.items)

    @property
    def seconds(self) -> float:
        return _sum(item.seconds for item in self.items)

    @property
    def base_seconds(self) -> float:
        return _sum(item.base_seconds for item in self.items)

    def __iter__(self) -> Iterator[tuple[str, Any]]:  # type: ignore[override]
        """Yield each field as JSON, which is how a child sends its result."""
        return iter(self.model_dump().items())


def _sum(figures: Iterable[float | None]) -> float:
    return float(sum(exact(figure) for figure in figures if figure))
