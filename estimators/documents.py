"""Finding one value in JSON or YAML that someone else wrote."""

import json
from typing import Any

from kapso_cost.contract.text import brief


def load_json(content: bytes) -> object:
    try:
        return json.loads(content, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def value_at(document: Any, key: str, source: str) -> object:
    """A document's value at `key`, where dots lead into nested mappings."""
    value = document
    for part in [key] if _has(value, key) else key.split("."):
        if not _has(value, part):
            found = list(value) if isinstance(value, dict) else value
            raise ValueError(f"{source} has no key {key!r}; found {brief(found)}")
        value = value[part]
    return value


def _has(value: object, key: str) -> bool:
    return isinstance(value, dict) and key in value


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found
