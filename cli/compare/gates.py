"""The limits that a ref may not pass."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import click

from kapso_cost.cli.compare.items import Change
from kapso_cost.cli.params import amount
from kapso_cost.contract.values import exact


@dataclass(frozen=True)
class Limit:
    number: float
    is_percent: bool = False

    @classmethod
    def parse(cls, text: str) -> "Limit":
        try:
            return cls(amount(text.strip().removesuffix("%")), text.strip().endswith("%"))
        except click.BadParameter:
            raise click.BadParameter(
                f"{text!r} is not a percentage or an amount, as 10% or 2.5"
            ) from None

    def allows(self, change: Change, ignore_below: float) -> bool:
        if not self.is_percent:
            return change.rise <= exact(self.number)
        if change.base is None or change.rise <= exact(ignore_below):
            return True
        return change.rise <= exact(change.base) * exact(self.number) / 100

    def __str__(self) -> str:
        return f"{self.number:.15g}{'%' * self.is_percent}"


@dataclass(frozen=True)
class Breach:
    """A limit that was passed: by the total, or by these items."""

    gate: Literal["cap", "max_increase", "max_item_increase"]
    limit: Limit
    items: Sequence[str] = ()

    @property
    def flag(self) -> str:
        return f"--{self.gate.replace('_', '-')}"


@dataclass(frozen=True)
class Gates:
    cap: float | None = None
    max_increase: Sequence[Limit] = ()
    max_item_increase: Sequence[Limit] = ()
    ignore_below: float = 0.0

    def breaches(
        self, cost: float, total: Change | None, items: Mapping[str, Change]
    ) -> Iterator[Breach]:
        if self.cap is not None and cost > self.cap:
            yield Breach("cap", Limit(self.cap))
        for limit in self.max_increase:
            if total and not limit.allows(total, self.ignore_below):
                yield Breach("max_increase", limit)
        for limit in self.max_item_increase:
            if over := [name for name in items if not limit.allows(items[name], self.ignore_below)]:
                yield Breach("max_item_increase", limit, over)
