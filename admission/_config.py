"""Finding one mode's settings in a Kapso config."""

from typing import Any

from kapso_cost.contract.documents import load_yaml
from kapso_cost.contract.errors import ConfigError
from kapso_cost.contract.text import brief

Settings = dict[Any, Any]

_SECTIONS = ("cost", "modes", "defaults", "search_strategy")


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
        # Ignored, as Kapso ignores it, this would run a campaign with no limits.
        for layer in self._layers:
            if "cost" in layer or "cost" in _mapping(layer, "search_strategy"):
                raise ConfigError("a mode's `cost:` belongs under search_strategy.params")
        if "cost" in root:
            if "modes" in root or self.section("search_strategy.params.cost"):
                raise ConfigError("move the top-level `cost:` under search_strategy.params")
            self._layers.append({"search_strategy": {"params": {"cost": root["cost"]}}})

    def section(self, path: str) -> Settings:
        """The mapping at a dotted path, with the layers merged key by key."""
        merged: Settings = {}
        for found in self._layers:
            for key in path.split("."):
                found = _mapping(found, key)
            merged |= found
        return merged


def _chosen(root: Settings, name: str | None) -> Settings:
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


def _mapping(parent: Settings, key: object) -> Settings:
    value = parent.get(key)
    if value is not None and not isinstance(value, dict):
        raise ConfigError(f"{key} must be a mapping, not {brief(value)}")
    return value or {}
