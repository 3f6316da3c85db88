"""What can happen to a candidate. Events hold data only; `feedback` puts them into words.

The journal stores events under these class and field names, so they are part of its format.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from kapso_cost.admission import CostRefusal, MeasuredCost
from kapso_cost.campaign.model.campaign import EndReason, now
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.judging import Judgement, Metrics
from kapso_cost.contract.proof import Proof
from kapso_cost.contract.values import Amount
from kapso_cost.runner.pipelines import SIGNALLED


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class CommandEnd(_Frozen):
    """How a builder or an evaluator ended. `seconds` is None if we were killed first."""

    ending: EndReason
    returncode: int | None = None
    seconds: Amount | None = None
    deadline: Amount | None = None
    last_error: str = ""  # after a failure, the error on its stderr
    last_output: str = ""  # or, when that is empty, the end of its stdout

    @property
    def exited_normally(self) -> bool:
        """Whether the command exited, with neither it nor a program in it killed by a signal."""
        code = self.returncode or 0
        return self.ending in ("completed", "failed") and code >= 0 and code not in SIGNALLED


class LeftOut(_Frozen):
    """Files or commits of a builder's that were not committed, and where they are kept."""

    kind: Literal["size", "environment", "submodule", "branch"]
    names: tuple[str, ...]
    kept_in: str
    limit: int | None = None


class Overrun(_Frozen):
    """A run has passed the cap, or has taken the campaign's spend past the budget."""

    reason: Literal["cap_per_candidate", "campaign_budget"]
    limit: Amount
    total: MeasuredCost


class Event(_Frozen):
    node_id: int
    at: str = Field(default_factory=now)


class Started(Event):
    """A lane began work on a candidate: for the first time, or again after a resume."""

    branch_name: str
    parent_node_id: int | None = None
    parent_branch_name: str
    parent_commit: str
    commit: str = ""  # none until it is built
    tree: str = ""
    solution: str = ""
    is_baseline: bool = False
    baselines_before: int = 0


class Built(Event):
    commit: str
    tree: str
    solution: str
    left_out: tuple[LeftOut, ...] = ()
    seconds: Amount | None = None  # how long the builder ran


class BuildFailed(Built):
    """The builder failed, or git could not commit its files, in which case `commit` is empty."""

    exit: CommandEnd
    git_error: str = ""


class Dropped(Event):
    """A candidate failed before it could be admitted."""

    cause: Literal["unbuilt", "commit_gone", "no_checkout", "no_estimate", "unpriceable"]
    error: str = ""


class Disqualified(Event):
    """A candidate changed the evaluator's files, `paths`. If that is empty, it has no evaluator."""

    paths: tuple[str, ...] = ()


class Repeated(Event):
    """A candidate has the same files as one that has run."""

    original: int


class Refused(Event):
    refusal: CostRefusal


class Skipped(Refused):
    """A candidate does not fit what is left of the budget, and the campaign goes on."""

    left: Amount


class Admitted(Event):
    """A candidate's estimate is charged. This is on disk before the evaluator starts."""

    estimate: CostEstimate | None  # None with cost disabled
    used: Amount  # before it
    limit: Amount | None = None  # the most that it may cost


class RunEnded(Event):
    exit: CommandEnd
    output: str = ""
    manifest: dict[str, Any] = Field(default_factory=dict)
    measured: MeasuredCost | None = None
    manifest_error: str = ""


class RunStopped(RunEnded):
    """We ended a run because its cost passed a limit."""

    overrun: Overrun


class Verified(RunEnded):
    """A run of `--verify` came to its end."""

    proof: Proof
    priced: Amount | None = None  # the charge, if part of the cost could not be measured


class Judged(Event):
    judgement: Judgement
    metrics: Metrics | None = None
    metrics_error: str = ""
