"""The settings and the result of `verify`, which builds two refs and compares their tables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.values import Amount, Label, exact

Status = Literal["same", "new", "accepted", "differs", "unverifiable", "not run"]
_FINE = ("same", "new", "accepted")


@dataclass(frozen=True, kw_only=True)
class Terms:
    """The limits of one verification."""

    cap: float | None  # with None, it is only priced
    seconds: float
    pricing_seconds: float | None = None  # the part of `seconds` for each ref's estimate
    show_rows: bool = False
    accept: tuple[str, ...] = ()  # globs for the items that are meant to differ
    append_only: bool = False  # whether source rows arrive in time order, and never change
    price: float | None = None  # from an earlier call, so that nothing is planned twice
    memory: int | None = None  # the bytes that an engine inside the child may hold

    def __post_init__(self) -> None:
        if not all(isinstance(glob, str) and glob for glob in self.accept):
            raise ValueError(f"accept takes names and globs of items, not {self.accept!r}")
        if not isinstance(self.append_only, bool):
            raise TypeError(f"append_only must be True or False, not {self.append_only!r}")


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
    price: Amount | None = None  # of all that verifying may send for it
    measured: Amount | None = None
    base_measured: Amount | None = None
    seconds: Amount | None = None
    base_seconds: Amount | None = None
    sample: tuple[str, ...] = ()


class Proof(BaseModel):
    """Whether a ref builds the tables of its base, and what each cost to build.

    `price` is that of every statement that verifying might send. If it is over `cap`, nothing was
    built. `spent` is what those that were sent cost, and `priced` is the part of it that the engine
    did not measure. All amounts are in `unit`.

    `saving` is the share of the base's cost that is saved, going by `saving_of`. It is negative
    for a rise, and None if it is within the noise or the results are not the same.
    """

    model_config = ConfigDict(frozen=True)

    unit: Label
    cap: Amount | None
    price: Amount
    spent: Amount = 0
    priced: Amount = 0
    saving: float | None = None
    saving_of: Literal["seconds", "measured"] = "measured"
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


class Verification(BaseModel):
    """A proof, with each ref's own estimate. A ref that has nothing to price has none."""

    model_config = ConfigDict(frozen=True)

    head: CostEstimate | None = None
    base: CostEstimate | None = None
    proof: Proof | None = None
    is_base_empty: bool = False

    def __iter__(self) -> Iterator[tuple[str, Any]]:  # type: ignore[override]
        return iter(self.model_dump().items())


def _sum(figures: Iterable[float | None]) -> float:
    return float(sum(exact(figure) for figure in figures if figure))
