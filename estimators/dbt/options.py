"""The settings of `Dbt`, which has their meaning."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from kapso_cost.contract.values import require_non_negative
from kapso_cost.estimators.warehouse import Warehouse


@dataclass(frozen=True)
class DbtOptions:
    engine: Warehouse | None = None
    _: KW_ONLY
    project_dir: str | os.PathLike[str] = "."
    profiles_dir: str | os.PathLike[str] | None = None
    target: str | None = None
    select: str | Sequence[str] | None = None
    vars: Mapping[str, object] | None = field(default=None, repr=False)
    full_refresh: bool = False
    built_from: str = "main"
    command: str = "run"
    exclude: str | Sequence[str] = ()
    query_limit: float | None = None
    install_packages: bool = False
    unit: str | None = None
    history: str | os.PathLike[str] | None = None
    cost_per_hour: float | None = None
    weighted: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.engine, Warehouse | None):
            raise TypeError(
                "engine must be a BigQuery(...) or another Warehouse, "
                f"or be left out, and not a {type(self.engine).__name__}"
            )
        if Path(self.project_dir).is_absolute() or ".." in Path(self.project_dir).parts:
            raise ValueError(
                f"project_dir must lead down from the repository's root, not {self.project_dir!r}"
            )
        if not isinstance(self.vars, Mapping | None):
            raise TypeError(f"vars must be a dict, not a {type(self.vars).__name__}")
        if self.command not in ("run", "build"):
            raise ValueError(f"command must be 'run' or 'build', not {self.command!r}")
        if not isinstance(self.exclude, str | list | tuple) or not all(
            isinstance(each, str) for each in listed(self.exclude)
        ):
            raise TypeError(f"exclude must be a selector or a list of them, not {self.exclude!r}")
        require_non_negative("query_limit", 0 if self.query_limit is None else self.query_limit)
        if not isinstance(self.history, str | os.PathLike | None) or self.history == "":
            raise TypeError(f"history must be one file, folder or glob, not {self.history!r}")
        if self.engine and self.weighted:
            raise ValueError("with an engine, weighted is its setting: DuckDB(..., weighted=True)")
        if self.cost_per_hour is not None:
            price = require_non_negative("cost_per_hour", self.cost_per_hour)
            object.__setattr__(self, "cost_per_hour", price)
            if self.history is None or not self.unit:
                raise ValueError("cost_per_hour needs a history, and a unit such as 'usd'")
        elif self.engine:
            is_timed = self.history is not None and not self.engine.traits.is_the_bill
            unit, whose = ("seconds", "history") if is_timed else (self.engine.unit, "engine")
            if self.unit not in (None, unit):
                raise ValueError(f"unit is {self.unit!r}, but the {whose}'s is {unit!r}")
            object.__setattr__(self, "unit", unit)
        elif self.weighted and self.history is None and not self.unit:
            object.__setattr__(self, "unit", "weighted rows")


def listed(selectors: Any) -> list[str]:
    return [selectors] if isinstance(selectors, str) else list(selectors or ())
