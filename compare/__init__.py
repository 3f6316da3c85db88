"""What a ref costs beside its base: in which items, whether that is allowed, and the proof."""

from kapso_cost.compare.comparison import Comparison
from kapso_cost.compare.items import Change
from kapso_cost.compare.pricing import compare_refs
from kapso_cost.compare.side import Side
from kapso_cost.compare.verifying import verify_refs
from kapso_cost.contract.proof import ItemProof, Proof

__all__ = ["Change", "Comparison", "ItemProof", "Proof", "Side", "compare_refs", "verify_refs"]
