"""What a ref costs beside its base: in which items, whether that is allowed, and the proof."""

from kapso_cost.compare.comparison import Comparison, compare_refs
from kapso_cost.compare.items import Change
from kapso_cost.compare.outcome import Side
from kapso_cost.compare.proof_run import verify_refs
from kapso_cost.contract.proof import ItemProof, Proof

__all__ = ["Change", "Comparison", "ItemProof", "Proof", "Side", "compare_refs", "verify_refs"]
