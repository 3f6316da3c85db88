"""A campaign's options, each defined once. docs/campaigns.md says what they do.

`run_campaign` takes its signature from here. `kapso-cost run` has a flag for each, and a test
holds the flags to these names and defaults.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

from kapso_cost.admission import CostPolicy
from kapso_cost.contract.context import Function
from kapso_cost.contract.values import Amount
from kapso_cost.engine.options import DEFAULT_MEMORY_LIMIT, DEFAULT_TIMEOUT
from kapso_cost.worktree.pathspecs import Paths


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options that may change from one run to the next, and can be stored as they are."""

    mode: str | None = None
    builder: str | None = None
    lanes: int = 1
    deadline: Amount | None = None
    timeout: Amount | None = DEFAULT_TIMEOUT
    memory_limit: int | None = DEFAULT_MEMORY_LIMIT
    max_commit_size: int | None = 50 * 2**20
    keep_going: bool = False
    max_failures: int | None = None
    patience: int | None = None
    skip_duplicates: bool = False
    skip_over_budget: bool = False
    stop_overruns: bool = False


@dataclass(frozen=True)
class CampaignOptions(RunOptions):
    """All the arguments of `run_campaign`, as they were given."""

    repo: str | os.PathLike[str]
    config: str | os.PathLike[str] | CostPolicy
    _: KW_ONLY
    refs: Sequence[str] = ()
    iterations: int | None = None
    goal: str = ""
    maximize: bool = True
    evaluator: str | None = None
    judge: Function | None = None
    iteration_evaluator: Function | None = None
    cost_per_hour: float | None = None
    link: Sequence[str | os.PathLike[str]] = ()
    writable: Paths | None = None
    verify: bool = False
    show_rows: bool = False
    accept: Sequence[str] = ()
    append_only: bool = False
    resume: bool = False
    raise_limits: bool = False
    on_line: Callable[[str], object] = lambda line: None
