"""A proof in plain words, which the terminal, the comment and a campaign all show."""

import collections

from kapso_cost.compare import cells
from kapso_cost.compare.figures import percent, with_unit
from kapso_cost.contract.proof import ItemProof, Proof
from kapso_cost.contract.text import clip

COVERS = "The proof covers today's data, and not all data."

_WORST_FIRST = ("differs", "unverifiable", "not run", "accepted", "same", "new")
_COUNTED = {"differs": "different", "same": "the same"}


def title(proof: Proof) -> str:
    statuses = {item.status for item in proof.items}
    if proof.over_cap:
        return "Not verified."
    if not proof.same_results:
        return "The results differ." if "differs" in statuses else "The results cannot be verified."
    return "Same results." if "same" in statuses else "Nothing to compare."


def summary(proof: Proof) -> str:
    """What was found, and what the items cost if that counts."""
    if proof.over_cap:
        price, cap = (amount(proof, each) for each in (proof.price, proof.cap))
        return f"Verifying is priced at {price}, over the cap of {cap}, so nothing was run."
    if not proof.items:
        return "The change reaches no item."
    counts = collections.Counter(item.status for item in worst_first(proof))
    found = ", ".join(f"{n:,} {_COUNTED.get(status, status)}" for status, n in counts.items())
    sentence = f"The change reaches {cells.count(len(proof.items), 'item')}: {found}."
    return f"{sentence} {_costs(proof)}" if proof.same_results else sentence


def _costs(proof: Proof) -> str:
    now, before = proof.measured, proof.base_measured
    change = (
        f", {percent(abs(now / before - 1))} {'less' if now < before else 'more'}" if before else ""
    )
    figures = f"{amount(proof, now)}, against {amount(proof, before)} at the base"
    return f"Measured: {figures}{change * (now != before)}."


def footer(proof: Proof) -> str:
    paid, price = amount(proof, proof.spent), amount(proof, proof.price)
    spent = f"Verifying cost {paid}, and was priced at {price}."
    is_proved = any(item.status == "same" for item in proof.items)
    return "" if proof.over_cap or not proof.price else f"{COVERS * is_proved} {spent}".strip()


def worst_first(proof: Proof) -> list[ItemProof]:
    return sorted(proof.items, key=lambda item: _WORST_FIRST.index(item.status))


def row(proof: Proof, item: ItemProof) -> cells.Row:
    return {
        "item": item.name,
        "result": item.status,
        "rows": "" if item.rows is None else f"{item.rows:,}",
        "base": _run(proof, item.base_measured, item.base_seconds),
        "measured": _run(proof, item.measured, item.seconds),
    }


def _run(proof: Proof, cost: float | None, seconds: float | None) -> str:
    return "" if cost is None else f"{amount(proof, cost)} in {seconds or 0:.2f} s"


def amount(proof: Proof, number: float | None) -> str:
    return with_unit(number or 0, clip(proof.unit, 40))
