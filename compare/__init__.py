"""What a ref costs beside its base: by how much, in which items, and whether that is allowed."""

from kapso_cost.compare.comparison import Comparison
from kapso_cost.compare.items import Change
from kapso_cost.compare.pricing import compare_refs
from kapso_cost.compare.side import Side

__all__ = ["Change", "Comparison", "Side", "compare_refs"]
