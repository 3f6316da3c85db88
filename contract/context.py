"""What an estimator is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class IterationEvaluationContext:
    """One candidate, checked out in `workspace_dir` for the length of the call.

    `iteration` is one-based. `git_ref` and `parent_ref` resolve inside the
    worktree to the commits that they named in the repository. `node` is a
    snapshot: changing it changes nothing for the caller.
    """

    iteration: int
    goal: str
    workspace_dir: Path
    git_ref: str
    parent_ref: str
    node: Any
    commit: str = ""


@dataclass
class PlainNode:
    """Stands in for Kapso's `SearchNode` when the caller passes no node."""

    node_id: int
    branch_name: str
    parent_branch_name: str
    workspace_dir: str = ""
    parent_node_id: int | None = None
    solution: str = ""
    code_changes_summary: str = ""
    code_diff: str = ""
    evaluation_script_path: str = ""
    evaluation_output: str = ""
    evaluation_valid: bool = True
    feedback: str = ""
    score: float | None = None
    had_error: bool = False
    error_message: str = ""
    estimated_cost: dict[str, Any] | None = None
    measured_cost: dict[str, Any] | None = None
    cost_refusal: dict[str, Any] | None = None
    metrics: dict[str, float] = field(default_factory=dict)


class NodeFields(dict[str, Any]):
    """Fields to set on a `PlainNode`, given in place of a whole node."""


# The argument is `Any` so that functions annotated with Kapso's context type fit too.
Function = str | Callable[[Any], object]  # one of the user's, or its dotted name
Estimator = Function
