"""The format of `.kapso/run_state.json`: Kapso's, plus a few fields of ours.

Format 2 added the journal. The checkpoint has the events in its first `journal_bytes`.
Format 3 added `setup.options`, `setup.baseline_estimate` and a node's `build_seconds`. An
older campaign is read with None for each, which means that it is not known. It also added
`setup.verify`, a node's `is_baseline`, `baselines_before` and `proof`, and the event `Verified`.
Format 4 added `setup.accept` and `setup.append_only`. A proof gained `saving`, `saving_of`,
`priced` and the status "accepted". An older proof's saving is that of its measured figures.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)
from pydantic.dataclasses import dataclass

from kapso_cost.admission import CostPolicy
from kapso_cost.campaign.model.campaign import BUDGET_STOP, Campaign, EndReason, Node
from kapso_cost.campaign.model.options import RunOptions
from kapso_cost.campaign.model.state import CampaignState
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import brief
from kapso_cost.contract.values import Amount

FORMAT_VERSION = 4
KAPSO_SCHEMA_VERSION = 3
COST_FIELDS = {"estimated_cost", "measured_cost", "cost_refusal"}

_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_NO_REF = re.compile(r"[\0\r\n\ud800-\udc7f\udd00-\udfff]|^-|^$")
# Kapso, and format 1, say how a run ended only in words.
_ENDINGS: dict[str, EndReason] = {
    "completed": "completed",
    "was killed at": "deadline",
    "lost": "lost",
    "was interrupted": "interrupted",
    "": "failed",
}


class RaisedLimit(BaseModel):
    model_config = ConfigDict(frozen=True)

    setting: str
    old: Amount = Field(alias="from")
    to: Amount | None
    at: str


@dataclass(frozen=True, kw_only=True)
class StoredOptions(RunOptions):
    """The options of the last run, for `--resume` to recall.

    `config` and `import_from` are relative to the repository, so that it can be moved.
    """

    config: str | None = None
    import_from: str | None = None
    iteration_evaluator: str | None = None
    confine: bool = False
    writable: tuple[str, ...] = ()
    link: tuple[str, ...] = ()
    typed: tuple[str, ...] | None = None  # the options that a command line gave; None means all
    skip_over_budget: Annotated[bool, Field(exclude=True)] = False  # `Setup` stores this one


class Setup(BaseModel):
    """What a campaign of ours was started with, beyond what Kapso records."""

    model_config = ConfigDict(frozen=True)

    name: str = Field(pattern=r"^[\w-]{1,100}$")  # of its folder of logs, and its branches' prefix
    baseline_ref: str
    baseline_commit: str
    evaluator: str | None
    judge: str | None
    raised_limits: tuple[RaisedLimit, ...] = ()
    cost_per_hour: Amount | None = None
    skip_over_budget: bool = False  # in the last run
    named_branches: tuple[str, ...] = ()  # its own branches that the user passed to --ref
    baseline_estimate: CostEstimate | None = None  # made before the first build, for its brief
    options: StoredOptions | None = None
    verify: bool = False
    accept: tuple[str, ...] = ()
    append_only: bool = False

    def branch(self, node_id: int) -> str:
        return f"{self.name}/{node_id}"

    def owns(self, branch: str) -> bool:
        return re.fullmatch(rf"{self.name}/\d+", branch) is not None


class Checkpoint(BaseModel):
    format_version: int | None = None  # None in Kapso's, as are `setup` and `journal_bytes`
    goal: str
    cost_config: CostPolicy | None = None
    maximize_scoring: bool = True
    nodes: tuple[Node, ...] = Field(validation_alias=AliasPath("strategy_state", "node_history"))
    stopped_reason: str | None = Field(
        None, validation_alias=AliasChoices("stopped_reason", "last_stop")
    )
    setup: Setup | None = None
    journal_bytes: Annotated[int, Field(ge=0)] | None = None

    @field_validator("nodes")
    @classmethod
    def _migrate(cls, nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        return tuple(map(_with_ending, nodes))

    @model_validator(mode="after")
    def _is_consistent(self) -> "Checkpoint":
        self.require_consistent()
        return self

    def require_consistent(self) -> None:
        """Raise ValueError unless the nodes, the costs and the setup agree with each other."""
        if self.format_version and not self.setup:
            raise ValueError("setup is missing")
        if (self.format_version or 0) >= 2 and self.journal_bytes is None:
            raise ValueError("journal_bytes is missing")
        ids = [node.node_id for node in self.nodes]
        if len(set(ids)) < len(ids) or (self.setup and ids != list(range(len(ids)))):
            raise ValueError("its nodes are misnumbered")
        earlier: set[int | None] = {None}
        for node in sorted(self.nodes, key=lambda node: node.node_id):
            if not {node.parent_node_id, node.duplicate_of} <= earlier:
                raise ValueError(f"node {node.node_id} has no earlier node for a parent")
            earlier.add(node.node_id)
        _ = self.campaign.cost_used  # raises if a cost is unknown, or in another unit
        if self.setup:
            _require_for_git("the baseline", self.setup.baseline_ref, self.setup.baseline_commit)
            for node in self.nodes:
                _require_resumable(node, self.campaign_policy)

    @property
    def campaign_policy(self) -> CostPolicy:
        return self.cost_config or CostPolicy()

    @property
    def campaign(self) -> Campaign:
        return Campaign(
            goal=self.goal,
            policy=self.campaign_policy,
            maximize=self.maximize_scoring,
            nodes=tuple(sorted(self.nodes, key=lambda node: node.node_id)),
            stopped_reason=self.stopped_reason,
        )


def _with_ending(node: Node) -> Node:
    if node.ending or not (words := node.frame_run_outcome):
        return node
    ending = next(ending for start, ending in _ENDINGS.items() if words.startswith(start))
    return node.model_copy(update={"ending": ending})


def _require_resumable(node: Node, policy: CostPolicy) -> None:
    name = f"node {node.node_id}"
    _require_for_git(name, node.branch_name, node.parent_commit, *filter(None, [node.commit]))
    has_run = node.stage == "evaluating" or node.evaluation_valid
    if policy.enabled and has_run and not node.estimated_cost:
        raise ValueError(f"{name} has run, but has no estimate")
    if node.cost_refusal and node.cost_refusal.estimate.unit != policy.unit:
        raise ValueError(f"{name} was refused in another unit than {policy.unit!r}")


def _require_for_git(owner: str, ref: str, *commits: str) -> None:
    if _NO_REF.search(ref):
        raise ValueError(f"{owner} has {brief(ref)} for a ref")
    for commit in commits:
        if not _OBJECT_ID.fullmatch(commit):
            raise ValueError(f"{owner} has {brief(commit)} for a commit")


def encode_node(node: Node, policy: CostPolicy) -> bytes:
    fields = node.model_dump(exclude=None if policy.enabled else COST_FIELDS)
    return (b",\n" if node.node_id else b"\n") + json.dumps(fields, allow_nan=False).encode()


def encode(
    state: CampaignState, setup: Setup, journal_bytes: int, nodes: Sequence[bytes]
) -> Iterator[bytes]:
    """The checkpoint's bytes. `nodes` come encoded, so an event encodes only the changed one."""
    unset = {
        name for name in ("cost_per_hour", "baseline_estimate") if getattr(setup, name) is None
    }
    head = {
        "format_version": FORMAT_VERSION,
        "schema_version": KAPSO_SCHEMA_VERSION,
        "strategy_type": "generic",
        "goal": state.goal,
        "maximize_scoring": state.maximize,
        **({"cost_config": state.policy.model_dump()} if state.policy.enabled else {}),
        "setup": setup.model_dump(by_alias=True, exclude=unset),
        "completed_iterations": len(state.done),
        "last_stop": BUDGET_STOP if state.stopped_reason == BUDGET_STOP else None,
        "stopped_reason": state.stopped_reason,
        "journal_bytes": journal_bytes,
    }
    yield b"{\n"
    yield from (f'"{key}": {json.dumps(value)},\n'.encode() for key, value in head.items())
    yield b'"strategy_state": {"iteration_count": %d, "node_history": [' % len(nodes)
    yield from nodes
    yield b"\n]}\n}\n"
