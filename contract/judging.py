"""What a campaign's judge and iteration evaluator are given, and what they return."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, StrictBool

from kapso_cost.contract.values import Metadata, Number


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """What a candidate's run printed, and how it ended.

    After a failed build these are the builder's logs. `outcome` is in words, and
    is empty when the evaluator never ran. `returncode` is None unless it exited.
    """

    iteration: int
    goal: str
    git_ref: str
    outcome: str
    returncode: int | None
    manifest: Mapping[str, Any]
    stdout_path: Path
    stderr_path: Path

    @property
    def stdout(self) -> str:
        return self.stdout_path.read_text("utf-8", "replace")

    @property
    def stderr(self) -> str:
        return self.stderr_path.read_text("utf-8", "replace")


class Judgement(BaseModel):
    """A judge's score and feedback for one run.

    `valid=False` rejects a run that completed. A run that failed is invalid whatever this says.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    score: Number | None = None
    feedback: str = ""
    valid: StrictBool = True


class Metrics(BaseModel):
    """An iteration evaluator's figures, which never affect selection.

    It can be read from Kapso's `IterationEvaluationResult`, or anything with its
    attributes.
    """

    model_config = ConfigDict(frozen=True, from_attributes=True)

    metrics: dict[str, Number]
    primary_metric: str | None = None
    metadata: Metadata = Field(default_factory=dict)


def as_judgement(result: object) -> Judgement:
    return result if isinstance(result, Judgement) else Judgement.model_validate({"score": result})


def as_metrics(result: object) -> Metrics:
    return Metrics.model_validate({"metrics": result} if isinstance(result, Mapping) else result)
