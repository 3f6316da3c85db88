"""The six cost settings."""

import difflib
import warnings

from pydantic import BaseModel, ConfigDict, StrictBool, ValidationError, model_validator

from kapso_cost.admission.config import Mode
from kapso_cost.contract.errors import ConfigError
from kapso_cost.contract.text import brief
from kapso_cost.contract.values import Amount, Label, explain

_BLOCK = "search_strategy.params.cost"


class CostPolicy(BaseModel):
    """Kapso's `cost` block. For the cap and the budget, None is no limit and zero is one."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    enabled: StrictBool = False
    estimator: Label | None = None
    cap_per_candidate: Amount | None = None
    campaign_budget: Amount | None = None
    unit: Label = "credits"
    weight: Amount = 0.0

    @model_validator(mode="after")
    def _has_an_estimator(self) -> "CostPolicy":
        if self.enabled and self.estimator is None:
            raise ValueError("estimator is required when cost.enabled is true")
        return self

    @classmethod
    def from_yaml(cls, source: str | bytes, mode: str | None = None) -> "CostPolicy":
        """Read the text of a Kapso config, or of a lone `cost:` block. Raises `ConfigError`."""
        return policy_of(Mode(source, mode))


def policy_of(mode: Mode) -> CostPolicy:
    block = mode.section(_BLOCK)
    for key in block:
        if key not in CostPolicy.model_fields:
            raise ConfigError(f"cost.{key} is not a cost setting; {_suggest(str(key))}")
    try:
        policy = CostPolicy.model_validate(block)
    except ValidationError as error:
        raise ConfigError(explain(error, "cost.")) from None
    if policy.enabled:
        _require_one_evaluation_each(mode)
    packaged = CostPolicy()
    if keys := [k for k in mode.inherited(_BLOCK) if getattr(policy, k) != getattr(packaged, k)]:
        warnings.warn(
            f"`defaults:` gives {', '.join(f'cost.{key}' for key in keys)}. We apply that, but "
            "Kapso 0.7.10 ignores it, and may run with no limit; move it into the mode",
            stacklevel=1,
        )
    return policy


def _suggest(key: str) -> str:
    known = list(CostPolicy.model_fields)
    near = [name for name in known if key.lower() in name.split("_")]
    near += difflib.get_close_matches(key.lower(), known)
    return f"did you mean cost.{near[0]}?" if near else f"they are {', '.join(known)}"


def _require_one_evaluation_each(mode: Mode) -> None:
    """Refuse a strategy or fidelity mode that measures a candidate twice, as we charge once."""
    strategy = mode.section("search_strategy").get("type", "generic")
    if strategy != "generic":
        raise ConfigError(f"search_strategy.type must be generic with cost, not {brief(strategy)}")
    fidelity = mode.section("budget.fidelity").get("mode")
    if fidelity not in ("off", False, None):  # YAML reads an unquoted `off` as false
        raise ConfigError(f"budget.fidelity.mode must be off with cost, not {brief(fidelity)}")
