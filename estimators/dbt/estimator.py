"""What `dbt run` or `dbt build` would cost at a ref, on a warehouse that another ref built."""

import os
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path

from kapso_cost.contract.errors import NothingToPriceError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.values import require_non_negative
from kapso_cost.estimators.base import ReadyMade, require_extra
from kapso_cost.estimators.dbt.node_run import TEMPORARY
from kapso_cost.estimators.dbt.project import Project
from kapso_cost.estimators.dbt.refs import DbtRefs, listed
from kapso_cost.estimators.dbt.rehearsal import Rehearsal
from kapso_cost.estimators.sql.pricing import Item, estimate_of, price_items, require_prices
from kapso_cost.estimators.warehouse import Warehouse

PROGRESS = "KAPSO_COST_PROGRESS"  # the command sets it when a person is watching

_PROGRESS_SECONDS = 3
_OF_AN_ENGINE = re.compile("allow_opaque|allowed_directories")
_GIVE_AN_ENGINE = "A setting that is named above is an engine's: give Dbt one, with DbtProfile."
_REMEDY = "To price the rest, leave nodes out with exclude=[...], which takes dbt's selectors."


@dataclass(frozen=True)
class Dbt(ReadyMade):
    """What `dbt run` or `dbt build` would cost, node by node. Nothing is built.

    dbt runs with no connection, and each statement that it would send is priced by `engine`, or
    else on dbt's own target. The warehouse is taken to hold the relations of the ref `built_from`.
    A macro's queries over data are run while their prices add up to no more than `query_limit`.
    `project_dir` is from the repository's root. The profile and the packages are the caller's.
    With no engine, `unit` gives the default unit another name.
    """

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

    def __post_init__(self) -> None:
        if not isinstance(self.engine, Warehouse | None):
            raise TypeError(
                "engine must be a BigQuery(...), Snowflake(...), PostgreSQL(...) or DuckDB(...), "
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
        if self.engine and self.unit not in (None, self.engine.unit):
            raise ValueError(f"unit is {self.unit!r}, but the engine's is {self.engine.unit!r}")
        if self.engine:
            object.__setattr__(self, "unit", self.engine.unit)

    def _estimate(self, root: Path) -> CostEstimate:
        require_extra("dbt", "dbt.cli", "sqlglot")
        with DbtRefs(self, root.resolve()) as refs:
            project, rewriter = refs.candidate.project, refs.queries.rewriter
            if not project.selected:
                chosen = f"select={self.select!r}, exclude={self.exclude!r}"
                raise NothingToPriceError(f"no model matches {chosen}")
            rehearsal = Rehearsal(refs.candidate, refs.built, refs.queries, bool(self.vars))
            items = price_items(rewriter, rehearsal.items(_progress()), counts_writing=True)
        needs_engine = not self.engine and any(
            _OF_AN_ENGINE.search(i.problem) for i in items.values()
        )
        require_prices(items, "nodes", f"{_GIVE_AN_ENGINE} {_REMEDY}" if needs_engine else _REMEDY)
        items = {name: _without_temporary_names(items[name]) for name in sorted(items)}
        priced = estimate_of(rewriter, items, self._notes(project, refs.built.problem))
        paths = {project.labels[key]: node.path for key, node in project.nodes.items() if node.path}
        metadata = priced.metadata | {
            "dbt_version": project.dbt_version,
            "spent_on_pricing": refs.queries.spent,
            "paths": {n: str(Path(self.project_dir, paths[n])) for n in items if n in paths},
        }
        basis = f"dbt {self.command}, by {priced.basis}"
        return CostEstimate(priced.amount, priced.unit, basis, metadata)

    def _notes(self, project: Project, problem: str) -> list[str]:
        names = sorted(project.labels[key] for key in project.excluded if key in project.nodes)
        notes = []
        if self.exclude:
            notes.append(f"Excluded, and not priced: {', '.join(names) or 'no node matches'}.")
        if problem:
            why = f"built_from={self.built_from!r} does not parse"
            notes.append(f"Every model counts as changed, since {why}: {problem}")
        return notes


def _without_temporary_names(item: Item) -> Item:
    """They end in the time of day. The size of a node's own temporary table needs no note."""
    kept = (n for n in item.notes if not (TEMPORARY.search(n) and "at its estimated size" in n))
    return replace(item, notes=list(dict.fromkeys(TEMPORARY.sub("__dbt_tmp", n) for n in kept)))


def _progress() -> Callable[[int, int], None]:
    due = time.monotonic() + _PROGRESS_SECONDS

    def report(done: int, count: int) -> None:
        nonlocal due
        if os.environ.get(PROGRESS) and time.monotonic() > due:
            due = time.monotonic() + _PROGRESS_SECONDS
            sys.stderr.write(f"dbt has rehearsed {done:,} of {count:,} nodes\n")
            sys.stderr.flush()

    return report
