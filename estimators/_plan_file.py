"""The amount that a candidate states in a file."""

import json
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import brief
from kapso_cost.contract.values import non_negative
from kapso_cost.estimators._base import ReadyMade, read


@dataclass(frozen=True)
class PlanFile(ReadyMade):
    """Reads `key`, which may be dotted, from a JSON file, or from one named .yaml or .yml."""

    path: str = "platform_plan.json"
    key: str = "estimated_credits"
    _: KW_ONLY
    unit: str = "credits"

    def _estimate(self, root: Path) -> CostEstimate:
        value = self._parse(read(root, self.path))
        for part in [self.key] if _has(value, self.key) else self.key.split("."):
            if not _has(value, part):
                found = list(value) if isinstance(value, dict) else value
                raise ValueError(f"{self.path} has no key {self.key!r}; found {brief(found)}")
            value = value[part]
        try:
            amount = non_negative(value)
        except ValueError as error:
            raise ValueError(f"{self.key} in {self.path} {error}") from None
        return CostEstimate(amount, self.unit, f"{self.key} in {self.path}")

    def _parse(self, content: bytes) -> Any:
        try:
            if Path(self.path).suffix.lower() not in (".yaml", ".yml"):
                return json.loads(content, object_pairs_hook=_without_repeats)
            from kapso_cost.contract.documents import load_yaml  # slow to import

            return load_yaml(content)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{self.path} cannot be read: {error}") from None


def _has(value: object, key: str) -> bool:
    return isinstance(value, dict) and key in value


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found
