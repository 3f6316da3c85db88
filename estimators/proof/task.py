"""One verification, in one process and under one cap: price both refs, and then prove."""

import contextlib
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kapso_cost.contract.errors import CannotPriceError, NothingToPriceError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.proof import Proof, Terms, Verification
from kapso_cost.estimators.dbt.estimator import Dbt
from kapso_cost.estimators.dbt.pricer import Pricer
from kapso_cost.estimators.dbt.queries import Queries
from kapso_cost.estimators.dbt.refs import DbtRefs
from kapso_cost.estimators.dbt.versions import require_dbt
from kapso_cost.estimators.interface import Backend
from kapso_cost.estimators.proof import scratch
from kapso_cost.estimators.proof.files import read_folders
from kapso_cost.estimators.proof.proving import prove
from kapso_cost.estimators.proof.scratch import Account
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.planning.items import price_files, total
from kapso_cost.estimators.sql.planning.rewriting import Rewriter
from kapso_cost.estimators.warehouse import Warehouse
from kapso_cost.worktree.refs import Refs
from kapso_cost.worktree.repository import Repository
from kapso_cost.worktree.trees import Trees


@dataclass(frozen=True)
class Folders:
    """The files of two refs. With no `base`, every item is new."""

    head: Path
    base: Path | None
    changed: Sequence[str] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)  # each old path, by its new one


def verify(
    estimator: object, root: Path, base: str | None, terms: Terms, renamed: Mapping[str, str]
) -> Verification:
    """Verify a worktree against the commit `base`."""
    if not isinstance(estimator, Warehouse | Dbt):
        raise TypeError(
            "only a SQL estimator or Dbt can verify, bare or in `isolated` or `calibrated`; "
            "name that, and not a function which calls it"
        )
    if base is None:
        return verify_folders(estimator, Folders(root, None), terms)
    repository = Repository.open(root)
    changed = repository.git.text("diff-tree", "-r", "-z", "--name-only", base, "HEAD", "--")
    paths = repository.loan.paths if repository.loan else None
    with (
        contextlib.closing(Trees(repository, reuse=False)) as trees,
        trees.lend(Refs(repository).at(base), paths) as worktree,
    ):
        folders = Folders(root, worktree.path, changed.split("\0")[:-1], renamed)
        found = verify_folders(estimator, folders, terms)
        if found.is_base_empty and worktree.empty_submodules:
            raise CannotPriceError(f"the base lacks the submodule {worktree.empty_submodules[0]}")
        return found


def verify_folders(estimator: Warehouse | Dbt, folders: Folders, terms: Terms) -> Verification:
    if isinstance(estimator, Dbt):
        return _verify_nodes(estimator, folders, terms)
    _require_write(estimator)
    with contextlib.closing(Session(estimator)) as session:
        session.connect()
        rewriter = Rewriter(session)
        found = _estimates(lambda root: price_files(rewriter, root), folders, terms)
        refs = read_folders(session, folders.base, folders.head, folders.changed, folders.renamed)
        return found.model_copy(update={"proof": prove(refs, rewriter, Account(terms))})


def sweep(estimator: object) -> None:
    """Drop what a verification that was killed has left in the engine's `scratch` schema."""
    engine = estimator.engine if isinstance(estimator, Dbt) else estimator
    if isinstance(engine, Warehouse) and engine.scratch:
        with contextlib.closing(Session(engine)) as session:
            scratch.sweep(session)


def _verify_nodes(dbt: Dbt, folders: Folders, terms: Terms) -> Verification:
    require_dbt()
    from kapso_cost.estimators.proof.dbt_nodes import read_nodes
    from kapso_cost.estimators.proof.dbt_survey import Side

    limit = dbt.query_limit
    if limit is not None and terms.cap is not None:
        limit = min(limit, terms.cap)
    capped = replace(dbt, query_limit=limit, full_refresh=False)  # which would hide later runs
    head, base = folders.head.resolve(), folders.base and folders.base.resolve()
    if base and not (base / dbt.project_dir / "dbt_project.yml").is_file():
        base = None
    with DbtRefs(capped, head, others=int(bool(base))) as refs:
        pricer = Pricer(capped, refs)
        pricer.per_figure()
        queries, session = refs.queries, refs.queries.rewriter.session
        _require_write(session.warehouse)
        runners = {head: refs.candidate} | ({base: refs.runner_in(base)} if base else {})
        try:
            found = _estimates(
                lambda root: pricer.estimate(runners[root]), Folders(head, base), terms
            )
        except CannotPriceError:
            if not (stopped := _stopped_by_the_cap(queries, dbt, terms)):
                raise
            return stopped
        old = Side.of(runners[base], base) if base and not found.is_base_empty else None
        new = Side.of(refs.candidate, head)
        both = read_nodes(capped, refs, old, new, folders.changed, folders.renamed)
        if stopped := _stopped_by_the_cap(queries, dbt, terms):
            return stopped
        per_second = None if session.traits.is_the_bill else pricer.per_second
        account = Account(terms, per_second, spent=queries.spent, priced=queries.spent)
        return found.model_copy(update={"proof": prove(both, queries.rewriter, account)})


def _stopped_by_the_cap(queries: Queries, dbt: Dbt, terms: Terms) -> Verification | None:
    """The result, if a macro's query fitted `query_limit` and not the cap."""
    spent, unit = queries.spent, queries.rewriter.session.warehouse.unit
    asked = total([spent, queries.refused])
    if not queries.refused or terms.cap is None or not terms.cap < asked <= (dbt.query_limit or 0):
        return None
    notes = ("A macro's query does not fit the cap, so the price of the rest is not known.",)
    proof = Proof(unit=unit, cap=terms.cap, price=asked, spent=spent, priced=spent, notes=notes)
    return Verification(proof=proof)


def _estimates(
    price: Callable[[Path], CostEstimate], folders: Folders, terms: Terms
) -> Verification:
    """Each ref's own estimate. A ref that has nothing to price has none."""
    price = _within(terms.pricing_seconds)(price)
    if terms.price is not None:
        return Verification()
    if terms.cap is None:
        return Verification(head=price(folders.head))
    base = head = None
    with _about_the_base(), contextlib.suppress(NothingToPriceError):
        base = price(folders.base) if folders.base else None
    try:
        head = price(folders.head)
    except NothingToPriceError:
        if not base:
            raise
    return Verification(head=head, base=base, is_base_empty=not base)


@contextlib.contextmanager
def _within(seconds: float | None) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise TimeoutError(f"pricing a ref took over {seconds:g} s; raise the timeout")

    if seconds is None:
        yield
        return
    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@contextlib.contextmanager
def _about_the_base() -> Iterator[None]:
    try:
        yield
    except CannotPriceError as error:
        raise CannotPriceError(f"at the base, {error.message}") from None


def _require_write(warehouse: Backend) -> None:
    if type(warehouse).write is Backend.write:
        raise TypeError(
            f"{type(warehouse).__name__} can price, but to verify it needs the method `write`; "
            'see "Add a warehouse"'
        )
