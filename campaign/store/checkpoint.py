"""The format of `.kapso/run_state.json`: Kapso's, plus `format_version` and `setup`."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, model_validator

from kapso_cost.admission import CostPolicy
from kapso_cost.campaign.model.campaign import BUDGET_STOP, Campaign, Node

FORMAT_VERSION = 1
KAPSO_SCHEMA_VERSION = 3
COST_FIELDS = {"estimated_cost", "measured_cost", "cost_refusal"}


class Setup(BaseModel):
    """What a campaign of ours was started with, beyond what Kapso records."""

    model_config = ConfigDict(frozen=True)

    name: str = Field(pattern=r"^[\w-]+$")  # of its folder of logs, and its branches' prefix
    baseline_ref: str
    baseline_commit: str
    evaluator: str | None
    judge: str | None
    raised_limits: tuple[dict[str, Any], ...] = ()


class Checkpoint(BaseModel):
    goal: str
    cost_config: CostPolicy | None = None
    maximize_scoring: bool = True
    nodes: tuple[Node, ...] = Field(validation_alias=AliasPath("strategy_state", "node_history"))
    stopped_reason: str | None = Field(
        None, validation_alias=AliasChoices("stopped_reason", "last_stop")
    )
    setup: Setup | None = None  # None in Kapso's

    @model_validator(mode="after")
    def _is_consistent(self) -> "Checkpoint":
        ids = [node.node_id for node in self.nodes]
        if len(set(ids)) < len(ids) or (self.setup and ids != list(range(len(ids)))):
            raise ValueError("its nodes are misnumbered")
        earlier: set[int | None] = {None}
        for node in sorted(self.nodes, key=lambda node: node.node_id):
            if node.parent_node_id not in earlier:
                raise ValueError(f"node {node.node_id} has no earlier node for a parent")
            earlier.add(node.node_id)
        _ = self.campaign.cost_used  # raises if a cost is unknown, or in another unit
        return self

    @property
    def campaign(self) -> Campaign:
        return Campaign(
            goal=self.goal,
            policy=self.cost_config or CostPolicy(),
            maximize=self.maximize_scoring,
            nodes=tuple(sorted(self.nodes, key=lambda node: node.node_id)),
            stopped_reason=self.stopped_reason,
        )


def dump_node(node: Node, policy: CostPolicy) -> dict[str, Any]:
    return node.model_dump(exclude=None if policy.enabled else COST_FIELDS)


def encode(campaign: Campaign, setup: Setup, nodes: Sequence[str]) -> bytes:
    """`nodes` are JSON already, so that a save encodes only the one that changed."""
    head = {
        "format_version": FORMAT_VERSION,
        "schema_version": KAPSO_SCHEMA_VERSION,
        "strategy_type": "generic",
        "goal": campaign.goal,
        "maximize_scoring": campaign.maximize,
        **({"cost_config": campaign.policy.model_dump()} if campaign.policy.enabled else {}),
        "setup": setup.model_dump(),
        "completed_iterations": sum(node.stage == "done" for node in campaign.nodes),
        "last_stop": BUDGET_STOP if campaign.stopped_reason == BUDGET_STOP else None,
        "stopped_reason": campaign.stopped_reason,
    }
    history = ",\n".join(nodes)
    state = f'{{"iteration_count": {len(nodes)}, "node_history": [\n{history}\n]}}'
    members = [f'"{key}": {json.dumps(value)}' for key, value in head.items()]
    return "\n".join(["{", ",\n".join([*members, f'"strategy_state": {state}']), "}\n"]).encode()
