"""Finding one mode's settings in a Kapso config."""

from typing import Any

from kapso_cost.contract.documents import load_yaml
from kapso_cost.contract.errors import ConfigError
from kapso_cost.contract.text import brief

Section = dict[Any, Any]

_SECTIONS = ("cost", "modes", "defaults", "search_strategy")
_COST_KEYS = ("estimator", "cap_per_candidate", "campaign_budget", "weight")
_PARAMS = ("cost", "env_strip", "session_env_defaults", "expansion_lane_env", "parent_policy")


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


def _merged(layers: list[Section], path: str) -> Section:
    merged: Section = {}
    for found in layers:
        for key in path.split("."):
            found = _mapping(found, key)
        merged |= found
    return merged


def _refuse_misplaced_keys(layer: Section) -> None:
    """Raise `ConfigError` for a known key at the wrong depth.

    Kapso ignores such a key, which would lift a limit in silence.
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
