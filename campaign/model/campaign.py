"""`Campaign` and `Node`: immutable snapshots of a campaign and of one candidate."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, Literal

from pydantic import ConfigDict, Field

from kapso_cost.admission import Candidate, CostPolicy, cost_used, rank
from kapso_cost.contract.proof import Proof
from kapso_cost.contract.values import Number

BUDGET_STOP = "cost_budget_exhausted"
FAILURE_STOP = "repeated_failure"
PATIENCE_STOP = "no_improvement"
QUEUE_STOP = "max_iterations"

EVALUATION_FOLDER = "kapso_evaluation"
EVALUATION_SCRIPT = f"{EVALUATION_FOLDER}/evaluate.py"
MARKER = "KAPSO_EVAL_MANIFEST"

Stage = Literal["pending", "evaluating", "evaluated", "done"]
EndReason = Literal["completed", "failed", "deadline", "lost", "interrupted", "overrun"]


class Node(Candidate):
    """One candidate in a campaign. The fields down to `duration_seconds` are Kapso's.

    A node is `pending` until it is admitted, `evaluating` from the moment that
    its estimate is charged, `evaluated` until it is judged, and then `done`.
    """

    model_config = ConfigDict(extra="ignore")

    node_id: int
    parent_node_id: int | None = None
    branch_name: str = ""
    parent_branch_name: str = ""
    solution: str = ""
    feedback: str = ""
    error_message: str = ""
    evaluation_integrity_error: str = ""
    evaluation_output: str = ""
    frame_run_outcome: str = ""
    metrics: dict[str, Number] = Field(default_factory=dict)
    primary_metric: str | None = None
    external_evaluation_error: str = ""
    external_evaluation_metadata: dict[str, Any] = Field(default_factory=dict)
    started_at: str = ""
    duration_seconds: Number | None = None

    stage: Stage = "done"
    commit: str = ""
    parent_commit: str = ""
    returncode: int | None = None
    manifest: dict[str, Any] = Field(default_factory=dict)
    ending: EndReason | None = None  # of its evaluation, or of a build that was interrupted
    tree: str = ""
    built_commit: str = ""  # differs from `commit` if the user has since moved the branch
    duplicate_of: int | None = None
    build_seconds: Number | None = None  # how long its builder ran
    is_baseline: bool = False  # with --verify, the baseline is measured first
    baselines_before: int = 0
    proof: Proof | None = None

    @property
    def iteration(self) -> int:
        """Its place among the candidates, from 1."""
        return self.node_id + 1 - self.baselines_before


@dataclass(frozen=True, kw_only=True)
class Campaign:
    """A campaign at one moment. `stopped_reason` is None until it ends normally."""

    goal: str
    policy: CostPolicy
    maximize: bool
    nodes: tuple[Node, ...] = ()
    stopped_reason: str | None = None

    @property
    def best(self) -> Node | None:
        return next(iter(rank(self.policy, self.nodes, maximize=self.maximize)), None)

    @property
    def cost_used(self) -> float:
        return cost_used(self.policy, self.nodes)


def refusals(nodes: Iterable[Node]) -> list[Node]:
    """The refused candidates, except those that were later tried again."""
    last_turns = {(node.branch_name, node.commit): node for node in nodes}
    return [node for node in last_turns.values() if node.cost_refusal]


def time_building(nodes: Iterable[Node]) -> float | None:
    """The seconds that all builders ran, or None if no build was timed."""
    timed = [node.build_seconds for node in nodes if node.build_seconds is not None]
    return sum(timed) if timed else None


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")
