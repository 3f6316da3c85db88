"""A proof in plain words, which the terminal, the comment and a campaign all show."""

import collections
import math

from kapso_cost.compare import cells
from kapso_cost.compare.figures import percent, with_unit
from kapso_cost.contract.proof import ItemProof, Proof
from kapso_cost.contract.text import clip, count

COVERS = "The proof covers today's data and a thinned copy of it, and not all data."

_WORST_FIRST = ("differs", "unverifiable", "not run", "accepted", "same", "new")
_COUNTED = {"differs": "different", "same": "the same"}
_DEAREST = 3


def title(proof: Proof) -> str:
    statuses = {item.status for item in proof.items}
    if proof.over_cap:
        return "Not verified."
    if not proof.same_results:
        return "The results differ." if "differs" in statuses else "The results cannot be verified."
    if "accepted" in statuses:
        return "Same results, apart from the accepted differences."
    return "Same results." if "same" in statuses else "Nothing to compare."


def summary(proof: Proof) -> str:
    """What was found, and what is saved if that counts."""
    if proof.over_cap:
        return _over_the_cap(proof)
    if not proof.items:
        return "The change reaches no item."
    counts = collections.Counter(item.status for item in worst_first(proof))
    found = ", ".join(f"{n:,} {_COUNTED.get(status, status)}" for status, n in counts.items())
    sentence = f"The change reaches {count(len(proof.items), 'item')}: {found}."
    is_timed = any(item.seconds is not None for item in proof.items)
    return f"{sentence} {_costs(proof)}" if proof.same_results and is_timed else sentence


def _over_the_cap(proof: Proof) -> str:
    price, cap = (amount(proof, each) for each in (proof.price, proof.cap))
    step = 10.0 ** (math.floor(math.log10(proof.price)) - 1)
    enough = f"{math.ceil(proof.price / step) * step:.12g}"
    sentences = [
        f"Verifying is priced at {price}, over the cap of {cap}, so nothing was built.",
        f"A cap of {enough} would do." if proof.items else f"It needs a cap of {enough} or more.",
    ]
    priced = sorted(
        (each for each in proof.items if each.price), key=lambda each: -(each.price or 0)
    )
    if dearest := [f"{each.name} ({amount(proof, each.price)})" for each in priced[:_DEAREST]]:
        sentences.append(f"The most is asked for {', '.join(dearest)}.")
    return " ".join(sentences)


def _costs(proof: Proof) -> str:
    if proof.saving_of == "seconds":
        what, now, before = "Time", seconds(proof.seconds), seconds(proof.base_seconds)
        share, unclear = proof.saving, ", which is within the noise" * bool(proof.base_seconds)
    else:
        now, before = amount(proof, proof.measured), amount(proof, proof.base_measured)
        share = proof.base_measured and 1 - proof.measured / proof.base_measured
        what, unclear = "Measured", ""
    change = f", {percent(abs(share))} {'less' if share > 0 else 'more'}" if share else unclear
    return f"{what}: {now}, against {before} at the base{change}."


def footer(proof: Proof) -> str:
    paid, price = amount(proof, proof.spent), amount(proof, proof.price)
    spent = f"Verifying cost {paid}, and was priced at {price}."
    is_proved = any(item.status == "same" for item in proof.items)
    return "" if proof.over_cap or not proof.price else f"{COVERS * is_proved} {spent}".strip()


def seconds(number: float | None) -> str:
    return f"{number or 0:,.{3 if (number or 0) < 1 else 2}f} s"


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


def _run(proof: Proof, cost: float | None, time: float | None) -> str:
    if cost is None or proof.unit == "seconds":
        return "" if cost is None else seconds(time)
    return f"{seconds(time)} ({amount(proof, cost)})"


def amount(proof: Proof, number: float | None) -> str:
    return with_unit(number or 0, clip(proof.unit, 40))
