"""The six cost settings, and finding them in one mode of a Kapso config."""

import difflib
import warnings
from typing import Any

from pydantic import BaseModel, ConfigDict, StrictBool, ValidationError, model_validator

from kapso_cost.contract.documents import load_yaml
from kapso_cost.contract.errors import ConfigError
from kapso_cost.contract.text import brief
from kapso_cost.contract.values import Amount, Label, explain

_BLOCK = "search_strategy.params.cost"
Section = dict[Any, Any]

_SECTIONS = ("cost", "modes", "defaults", "search_strategy")
_COST_KEYS = ("estimator", "cap_per_candidate", "campaign_budget", "weight")
_PARAMS = ("cost", "env_strip", "session_env_defaults", "expansion_lane_env", "parent_policy")


class CostPolicy(BaseModel):
    """Kapso's `cost` block. A cap or budget of None is no limit, and 0 allows no spending."""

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


class Mode:
    """A mode's settings, over the file's `defaults`."""

    def __init__(self, source: str | bytes, name: str | None) -> None:
        try:
            root = load_yaml(source)
        except ValueError as error:
            raise ConfigError(f"it is not valid YAML: {error}") from None
        if not isinstance(root, dict) or not root.keys() & _SECTIONS:
            raise ConfigError("it has neither a `cost:` block nor Kapso's `modes:`")
        self._layers = [_mapping(root, "defaults"), _chosen(root, name)]
        _refuse_misplaced_keys({key: root[key] for key in root if key != "cost"})
        for layer in self._layers:
            _refuse_misplaced_keys(layer)
        if "modes" in root and "search_strategy" in root:
            raise ConfigError("search_strategy belongs in a mode, or under defaults")
        if "cost" in root:
            if "modes" in root or self.section("search_strategy.params.cost"):
                raise ConfigError("move the top-level `cost:` under search_strategy.params")
            self._layers.append({"search_strategy": {"params": {"cost": root["cost"]}}})

    def inherited(self, path: str) -> Section:
        """The part of a section that only `defaults` gives."""
        own = _merged(self._layers[1:], path)
        return {key: value for key, value in self.section(path).items() if key not in own}

    def section(self, path: str) -> Section:
        """The mapping at a dotted path, with the layers merged key by key."""
        return _merged(self._layers, path)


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
    """Refuse a strategy or fidelity mode that runs a candidate twice, since we charge it once."""
    strategy = mode.section("search_strategy").get("type", "generic")
    if strategy != "generic":
        raise ConfigError(f"search_strategy.type must be generic with cost, not {brief(strategy)}")
    fidelity = mode.section("budget.fidelity").get("mode")
    if fidelity not in ("off", False, None):  # YAML reads an unquoted `off` as false
        raise ConfigError(f"budget.fidelity.mode must be off with cost, not {brief(fidelity)}")


def _merged(layers: list[Section], path: str) -> Section:
    merged: Section = {}
    for found in layers:
        for key in path.split("."):
            found = _mapping(found, key)
        merged |= found
    return merged


def _refuse_misplaced_keys(layer: Section) -> None:
    """Raise `ConfigError` for a known key at the wrong depth.

    Kapso ignores such a key, so the limit would silently not apply.
    """
    strategy = _mapping(layer, "search_strategy")
    for key in (*layer, *strategy, *_mapping(layer, "params")):
        if key in _PARAMS:
            raise ConfigError(f"{key} belongs under search_strategy.params")
    for key in (*layer, *strategy, *_mapping(strategy, "params")):
        if key in _COST_KEYS:
            raise ConfigError(f"{key} belongs under cost; indent it")


def _chosen(root: Section, name: str | None) -> Section:
    modes = _mapping(root, "modes")
    if not modes and name is None:
        return {key: root[key] for key in ("search_strategy", "budget") if key in root}
    chosen = name or root.get("default_mode") or (next(iter(modes)) if len(modes) == 1 else None)
    known = ", ".join(map(str, modes)) or "none"
    if chosen is None:
        raise ConfigError(f"it has no default_mode, so name one of its modes: {known}")
    if chosen not in list(modes):
        raise ConfigError(f"it has no mode {brief(chosen)}; its modes are: {known}")
    return _mapping(modes, chosen)


def _mapping(parent: Section, key: object) -> Section:
    value = parent.get(key)
    if value is not None and not isinstance(value, dict):
        raise ConfigError(f"{key} must be a mapping, not {brief(value)}")
    return value or {}
