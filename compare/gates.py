"""The limits on what a ref may cost, and on how much that may rise."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from kapso_cost.compare.items import Change, exceeds
from kapso_cost.contract.text import brief
from kapso_cost.contract.values import exact, non_negative, require_non_negative


@dataclass(frozen=True)
class Changes:
    """A total and its items, at a ref and at its base: for one run, or for a month."""

    total: Change | None
    items: Mapping[str, Change]


@dataclass(frozen=True)
class Limit:
    """The most that a cost may rise: an amount, or a percentage of its cost at the base."""

    number: float
    is_percent: bool = False

    @classmethod
    def parse(cls, given: str | float) -> "Limit":
        try:
            if not isinstance(given, str):
                return cls(non_negative(given))
            text = given.strip()
            return cls(non_negative(float(text.removesuffix("%"))), text.endswith("%"))
        except ValueError:
            raise ValueError(
                f"{brief(given)} is not a percentage or an amount, as 10% or 2.5"
            ) from None

    def allows(self, change: Change, ignore_below: float) -> bool:
        if self.is_percent and change.base is None:
            return True
        base, room = exact(change.base or 0), exact(self.number)
        if self.is_percent:
            room = max(base * room / 100, exact(ignore_below))
        return not exceeds(change.amount or 0, float(base + room))

    def __str__(self) -> str:
        return f"{self.number:.15g}{'%' * self.is_percent}"


@dataclass(frozen=True)
class Breach:
    """A limit that was exceeded: by these items, or else by the total."""

    gate: Literal["cap", "max_increase", "max_item_increase"]
    limit: Limit
    items: Sequence[str] = ()

    @property
    def flag(self) -> str:
        return f"--{self.gate.replace('_', '-')}"


@dataclass(frozen=True)
class Gates:
    """All the limits of one comparison. Percentage limits ignore a rise up to `ignore_below`.

    A ref that is `approved` passes, whichever limits it is over.
    """

    cap: float | None = None
    max_increase: Sequence[Limit] = ()
    max_item_increase: Sequence[Limit] = ()
    ignore_below: float = 0.0
    approved: bool = False

    @classmethod
    def parse(
        cls,
        cap: float | None = None,
        max_increase: str | float | Iterable[str | float] = (),
        max_item_increase: str | float | Iterable[str | float] = (),
        ignore_below: float = 0,
    ) -> "Gates":
        """Check a caller's arguments. The `ValueError` names the one that is wrong."""
        return cls(
            None if cap is None else require_non_negative("cap", cap),
            _limits("max_increase", max_increase),
            _limits("max_item_increase", max_item_increase),
            require_non_negative("ignore_below", ignore_below),
        )

    @property
    def is_empty(self) -> bool:
        return self.cap is None and not (self.max_increase or self.max_item_increase)

    def breaches(self, cost: float, run: Changes, month: Changes | None) -> Iterator[Breach]:
        """The limits exceeded. Amounts apply to one run, and percentages to a month if known."""

        def held_to(limit: Limit) -> Changes:
            return month if month and limit.is_percent else run

        if self.cap is not None and exceeds(cost, self.cap):
            yield Breach("cap", Limit(self.cap))
        for limit in self.max_increase:
            if (total := held_to(limit).total) and not limit.allows(total, self.ignore_below):
                yield Breach("max_increase", limit)
        for limit in self.max_item_increase:
            items = held_to(limit).items
            if over := [name for name in items if not limit.allows(items[name], self.ignore_below)]:
                yield Breach("max_item_increase", limit, over)


def _limits(name: str, given: str | float | Iterable[str | float]) -> tuple[Limit, ...]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    try:
        return tuple(map(Limit.parse, listed))
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
