"""From two projects to a proof: price all that may be sent, build it, time it, and conclude."""

import contextlib
import fnmatch
import functools
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.contract.proof import ItemProof, Proof, Terms
from kapso_cost.contract.text import clip
from kapso_cost.estimators.proof import rules, timing
from kapso_cost.estimators.proof.findings import Finding
from kapso_cost.estimators.proof.items import Refs
from kapso_cost.estimators.proof.reach import Change
from kapso_cost.estimators.proof.scratch import Account, Cost, Scratch, all_of
from kapso_cost.estimators.proof.trials import BASE, HEAD, Trials
from kapso_cost.estimators.sql.planning.items import amount_of, total
from kapso_cost.estimators.sql.planning.rewriting import Rewriter
from kapso_cost.estimators.sql.planning.running import OverLimit
from kapso_cost.runner import progress

Rounds = Sequence[dict[tuple[int, str], Cost]]

_READS_OF_AN_INPUT = 3  # to count it, find its moment and thin it
_WORK_ON_AN_INPUT = 8  # the same in reads of it, where sorting and storing count too
# What a statement takes, however small its tables: of the engine's pace, and of the clock.
_LEAST_WORK_SECONDS, _LEAST_SECONDS = 0.0002, 0.05
_NO_ROWS = "Neither ref gives a row today, which shows little."
_SPENT = "A statement cost more than its price, and used up the cap, so the rest were not sent."
_APPEND_ONLY = "--append-only declares that source rows arrive in time order and never change"


def prove(refs: Refs, rewriter: Rewriter, account: Account) -> Proof:
    terms, session = account.terms, rewriter.session
    change = Change(refs, session, terms.append_only)
    prices = {} if terms.price is not None else _prices(change, rewriter, account)
    price = total([account.spent, *prices.values()]) if terms.price is None else terms.price
    findings: dict[str, Finding] = {}
    rounds: Rounds = []
    if is_run := bool(change.reached) and terms.cap is not None and price <= terms.cap:
        with Scratch(session, account) as scratch, contextlib.suppress(OverLimit):
            trials = Trials(change, scratch, terms.show_rows)
            for done, key in enumerate(change.reached):
                progress.report("building the items", done, len(change.reached))
                findings[key] = trials.finding(key)
            rounds = _time(change, trials, findings, account, price)
    keys = [key for key in change.reached if _is_listed(change, key, findings.get(key), rounds)]
    items = [
        _verdict(change, key, findings.get(key), rounds, prices.get(key), terms) for key in keys
    ]
    items += [_accepting(item, [item.name, path], terms) for path, item in refs.unbuilt]
    notes = [f"{_name(change, k)}: {note}" for k in keys for note in _notes(findings.get(k))]
    notes += [_SPENT] * (account.is_stopped or (is_run and len(findings) < len(change.reached)))
    covered = {path for key in keys for item in change.versions(key) for path in item.files}
    if others := clip(", ".join(path for path in refs.other_files if path not in covered), 500):
        notes.append(f"Other files have changed too, and nothing is shown about them: {others}.")
    proof = Proof(
        unit=session.warehouse.unit,
        cap=terms.cap,
        price=price,
        spent=account.spent,
        priced=account.priced,
        saving_of="measured" if session.traits.is_the_bill else "seconds",
        items=tuple(sorted(items, key=lambda item: item.name)),
        notes=tuple(dict.fromkeys(notes)),
    )
    return proof.model_copy(update={"saving": _saving(proof, rounds)})


def _prices(change: Change, rewriter: Rewriter, account: Account) -> dict[str, float]:
    """For each item, all that may be sent for it: its builds, comparisons, repeats and inputs."""
    session, traits, has_base = rewriter.session, rewriter.traits, bool(change.refs.base.items)
    accepted = {key for key in change.changed if _is_accepted(_names(change, key), account.terms)}
    compared = change.changed.union(change.refs.head.below(accepted)) if has_base else set()
    least = amount_of(session, traits.pace * _LEAST_WORK_SECONDS)
    least = max(least, (account.per_second or 0) * _LEAST_SECONDS)

    def price(key: str) -> float:
        trials = 1 + has_base + change.needs_both_earlier_runs + (key in change.on_stored_rows)
        runs = trials * (1 + (key in compared))  # a comparison is priced as one more build
        runs += timing.PRICED_REPEATS * (key in change.timed and not traits.is_the_bill)
        with contextlib.suppress(CannotPriceError):  # its build will say why
            figures = [item.price(rewriter) for item in change.versions(change.priced_as[key])]
            return runs * (amount_of(session, *figures) + least * len(figures))
        return 0

    keys = sorted(change.with_what_they_need(compared | change.timed))
    prices = dict(zip(keys, session.map(price, keys), strict=True))
    thinned: set[object] = set()
    for key in keys if has_base else ():
        for name in (name for name in change.inputs({key}) if name not in thinned):
            thinned.add(name)
            with contextlib.suppress(CannotPriceError):
                figure = session.plan(session.statement(all_of(session, name))).figure
                reads = _WORK_ON_AN_INPUT if traits.estimates_rows else _READS_OF_AN_INPUT
                prices[key] += reads * (amount_of(session, figure) + least)
    return {key: float(f"{amount:.6g}") for key, amount in prices.items()}


def _time(
    change: Change, trials: Trials, findings: dict[str, Finding], account: Account, price: float
) -> Rounds:
    """Time what has changed, and each reader whose input has. Only a change that holds repeats."""
    runs: dict[tuple[int, str], timing.Run] = {}
    for key in change.reached:
        if (key in change.timed or findings[key].rows is not None) and not findings[key].is_failure:
            both = {side: trials.timed_outcome(side, key) for side in (BASE, HEAD)}
            if not any(outcome and outcome.failure for outcome in both.values()):
                for side, outcome in both.items():
                    if outcome:
                        runs[side, key] = functools.partial(trials.cost, outcome, side, key)
    holds = all(
        found.is_fine or _is_accepted(_names(change, key), account.terms)
        for key, found in findings.items()
    )
    repeats = holds and not change.session.traits.is_the_bill

    def may_repeat(amount: float, is_priced: bool) -> bool:
        return repeats and amount <= min(
            account.left, math.inf if is_priced else price - account.spent
        )

    try:
        return timing.rounds(runs, may_repeat)
    except CannotPriceError:  # a view that nothing has read so far
        return []


def _saving(proof: Proof, rounds: Rounds) -> float | None:
    if not (rounds and proof.same_results):
        return None
    if proof.saving_of == "seconds":
        share = timing.saving(timing.totals(rounds, BASE), timing.totals(rounds, HEAD))
    else:
        share = 1 - proof.measured / proof.base_measured if proof.base_measured else None
    return float(f"{share:.4g}") if share else None


def _is_listed(change: Change, key: str, found: Finding | None, rounds: Rounds) -> bool:
    is_timed = bool(rounds) and (HEAD, key) in rounds[0]
    is_check = all(item.is_check for item in change.versions(key))
    return not is_check or key in change.changed or is_timed or bool(found and not found.is_fine)


def _verdict(
    change: Change,
    key: str,
    found: Finding | None,
    rounds: Rounds,
    price: float | None,
    terms: Terms,
) -> ItemProof:
    old, new = change.pair(key)
    was_run = found is not None
    if not found:
        found = Finding("not run") if new else Finding("differs", "it is deleted")
    if new and key in change.changed:
        doubt = change.refs.doubts.get(key) or rules.doubt_about(old, new)
        if old and not terms.append_only and old.filters != new.filters:
            doubt = doubt or f"it may miss rows that come late or change; {_APPEND_ONLY}"
    else:
        doubt = change.refs.doubts.get(key, "")
    if doubt and (found.is_fine or (not was_run and new)):
        found = replace(found, status="unverifiable", reason=doubt, is_failure=not was_run)
    elif doubt and found.status == "differs":
        found = replace(found, reason=f"{found.reason}. Also, {doubt}")
    fields = asdict(found) | {"name": _name(change, key), "price": price}
    for side, prefix in ((BASE, "base_"), (HEAD, "")):
        if costs := [each[side, key] for each in rounds if (side, key) in each]:
            fields[f"{prefix}measured"] = costs[0].amount
            fields[f"{prefix}seconds"] = round(statistics.median(c.seconds for c in costs), 4)
    item = ItemProof.model_validate(fields | ({} if terms.show_rows else {"sample": ()}))
    return item if found.is_failure else _accepting(item, _names(change, key), terms)


def _accepting(item: ItemProof, names: Iterable[str], terms: Terms) -> ItemProof:
    is_open = item.status in ("differs", "unverifiable")
    return (
        item.model_copy(update={"status": "accepted"})
        if is_open and _is_accepted(names, terms)
        else item
    )


def _is_accepted(names: Iterable[str], terms: Terms) -> bool:
    return any(fnmatch.fnmatchcase(name, glob) for name in names for glob in terms.accept)


def _names(change: Change, key: str) -> list[str]:
    return [name for item in change.versions(key) for name in (item.name, item.path)]


def _name(change: Change, key: str) -> str:
    return change.versions(key)[-1].name


def _notes(found: Finding | None) -> list[str]:
    return [*found.notes, *[_NO_ROWS] * (found.is_fine and found.rows == 0)] if found else []
