"""The amount that a candidate states in a file."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.values import require_non_negative
from kapso_cost.estimators.base import ReadyMade, read
from kapso_cost.estimators.documents import load_json, value_at


@dataclass(frozen=True)
class PlanFile(ReadyMade):
    """Reads `key`, which may be dotted, from a JSON file, or from one named .yaml or .yml."""

    path: str = "platform_plan.json"
    key: str = "estimated_credits"
    _: KW_ONLY
    unit: str = "credits"

    def _estimate(self, root: Path) -> CostEstimate:
        value = value_at(self._parse(read(root, self.path)), self.key, self.path)
        amount = require_non_negative(f"{self.key} in {self.path}", value)
        return CostEstimate(amount, self.unit, f"{self.key} in {self.path}")

    def _parse(self, content: bytes) -> object:
        try:
            if Path(self.path).suffix.lower() not in (".yaml", ".yml"):
                return load_json(content)
            from kapso_cost.contract.documents import load_yaml  # slow to import

            return load_yaml(content)
        except ValueError as error:
            raise ValueError(f"{self.path} cannot be read: {error}") from None


plan_file = PlanFile()
