"""One verification: read both refs, price all that may be sent, and only then run it."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from kapso_cost.contract.proof import ItemProof, Proof, Terms
from kapso_cost.estimators.dbt.estimator import Dbt
from kapso_cost.estimators.sql.pricing import amount_of, figure_of, total
from kapso_cost.estimators.sql.running import Allowance
from kapso_cost.estimators.verifying.files import read_folders
from kapso_cost.estimators.verifying.models import read_models
from kapso_cost.estimators.verifying.pairing import Pairing
from kapso_cost.estimators.verifying.planning import Planned, Planner
from kapso_cost.estimators.verifying.project import Sides
from kapso_cost.estimators.verifying.running import ItemRun
from kapso_cost.estimators.warehouse import Warehouse
from kapso_cost.worktree.refs import Refs
from kapso_cost.worktree.repository import Repository
from kapso_cost.worktree.trees import Trees

_NO_LIMIT = 1e18  # an engine's ceiling is a 64-bit integer


def verify(estimator: object, root: Path, base: str | None, terms: Terms) -> Proof:
    """Verify a worktree against the commit `base`. With None, every item is new."""
    if not isinstance(estimator, Warehouse | Dbt):
        raise TypeError(
            "only a SQL estimator or Dbt can verify, bare or in `isolated` or `calibrated`; "
            "name that, and not a function which calls it"
        )
    if base is None:
        return verify_folders(estimator, root, None, terms)
    repository = Repository.open(root)
    changed = repository.git.text("diff-tree", "-r", "-z", "--name-only", base, "HEAD", "--")
    paths = repository.loan.paths if repository.loan else None
    with (
        contextlib.closing(Trees(repository, reuse=False)) as trees,
        trees.lend(Refs(repository).at(base), paths) as worktree,
    ):
        return verify_folders(estimator, root, worktree.path, terms, changed.split("\0")[:-1])


def verify_folders(
    estimator: Warehouse | Dbt,
    root: Path,
    base: Path | None,
    terms: Terms,
    changed: Sequence[str] = (),
) -> Proof:
    """`changed` has the path of every file that differs between the two folders."""
    if isinstance(estimator, Dbt):
        source = read_models(estimator, base, root, terms.cap, changed)
    else:
        source = read_folders(estimator, base, root, changed)
    with source as sides:
        return _prove(sides, terms)


def _prove(sides: Sides, terms: Terms) -> Proof:
    session = sides.definitions.session
    allowance = Allowance(session, 0)
    planner = Planner(sides.definitions, allowance, terms)
    plans = session.map(planner.plan, list(Pairing(sides).reached()))
    figure = total(plan.figure for plan in plans)
    price = total([sides.spent, amount_of(session, figure)])
    items, notes = [_not_run(plan) for plan in plans], list(sides.ours.notes)
    if terms.cap is not None and price <= terms.cap:
        room = figure_of(session, terms.cap - sides.spent)
        allowance.limit = max(figure, min(room, _NO_LIMIT))
        runs = [ItemRun(plan, allowance, terms.show_rows) for plan in plans]
        items = [each.run() for each in runs]
        notes += [f"{each.planned.verdict.name}: {note}" for each in runs for note in each.notes]
    return Proof(
        unit=session.warehouse.unit,
        cap=terms.cap,
        price=price,
        spent=total([sides.spent, amount_of(session, allowance.spent)]),
        items=tuple(items),
        notes=tuple(dict.fromkeys(notes)),
    )


def _not_run(plan: Planned) -> ItemProof:
    is_open = plan.verdict.status == "same"
    return plan.verdict.model_copy(update={"status": "not run"}) if is_open else plan.verdict
