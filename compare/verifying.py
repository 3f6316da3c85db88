"""Running a ref beside its base, to prove that it gives the same rows for less."""

import dataclasses
import os
import re
from typing import TYPE_CHECKING, Any

from kapso_cost.compare.comparison import Comparison
from kapso_cost.compare.gates import Gates
from kapso_cost.compare.pairs import Pairs
from kapso_cost.compare.pricing import at_zero, is_empty, price_pairs
from kapso_cost.contract.context import Estimator
from kapso_cost.contract.errors import KapsoCostError
from kapso_cost.contract.proof import Proof, Terms
from kapso_cost.contract.values import require_non_negative
from kapso_cost.engine.core import Engine
from kapso_cost.engine.options import Keywords, Options, from_keywords, require_limit
from kapso_cost.engine.trial import Role
from kapso_cost.runner.client import Stop, never
from kapso_cost.runner.loading import load, name_of
from kapso_cost.worktree.refs import Pinned

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_DEADLINE = 3600.0

_VERIFIER = Role("estimator", Proof, Proof.model_validate)


def verify_refs(
    estimator: Estimator,
    *,
    base: str,
    cap: float,
    ref: str = "HEAD",
    repo: str | os.PathLike[str] = ".",
    merge_base: bool = False,
    show_rows: bool = False,
    deadline: float = DEFAULT_DEADLINE,
    **options: "Unpack[Keywords]",
) -> Comparison:
    """Price both refs, then run what the change reaches and compare the rows, as `verify` does.

    `estimator` is a SQL estimator or `Dbt`, bare or in `isolated` or `calibrated`. If all that
    might be sent is priced over `cap`, nothing runs. The result's `proof` has rows of the user's
    data only with `show_rows`. `deadline` is in seconds, and the rest is as for `compare_refs`.

    The verdict is "passed" only if the results are the same. It is "unchecked", with no `proof`,
    if a ref cannot be priced or the warehouse fails, and then `error` says why.
    """
    cap = require_non_negative("cap", cap)
    require_limit("deadline", deadline)
    terms = Terms(cap=cap, seconds=deadline or DEFAULT_DEADLINE, show_rows=bool(show_rows))
    checked = from_keywords(options)
    with Engine(repo) as engine:
        return verify_pair(engine, estimator, ref, base, merge_base, checked, terms)


def verify_pair(
    engine: Engine,
    estimator: Estimator,
    ref: str,
    base: str,
    merge_base: bool,
    options: Options,
    terms: Terms,
) -> Comparison:
    pairs = Pairs.find(
        engine.repository, [ref], base, merge_base=merge_base, uncommitted=options.uncommitted
    )
    results = price_pairs(engine, estimator, pairs, options, Gates())
    [comparison] = (result for result in results if isinstance(result, Comparison))
    head, old = comparison.head, comparison.base
    if is_empty(head) and old and old.estimate and not old.empty:
        comparison = dataclasses.replace(comparison, head=at_zero(head, old.estimate.unit))
    if comparison.error or not old:
        return comparison
    try:
        with engine.pinned(head.commit or head.ref, options) as pinned:
            commit = None if old.empty else old.commit
            proof = prove(engine, estimator, head.name, pinned, commit, options, terms)
    except KapsoCostError as error:
        return dataclasses.replace(comparison, _proof_error=error)
    return dataclasses.replace(comparison, proof=proof)


def prove(
    engine: Engine,
    estimator: Estimator,
    ref: str,
    pinned: Pinned,
    base: str | None,
    options: Options,
    terms: Terms,
    stop: Stop = never,
) -> Proof:
    """Verify a commit against the commit `base`, in a child. With None, every item is new.

    Raises `EstimatorError` or `WorktreeError`.
    """
    options = dataclasses.replace(options, timeout=terms.seconds)
    memory = int(options.memory_limit // 2) if options.memory_limit else None
    verifier = _Verifier(estimator, base, dataclasses.replace(terms, memory=memory))
    return engine.call(_VERIFIER, verifier, ref, pinned, options, stop).unwrap()


class _Verifier:
    """What a child calls in the place of an estimator. It goes by the estimator's name."""

    def __init__(self, estimator: Estimator, base: str | None, terms: Terms) -> None:
        self._estimator, self._base, self._terms = estimator, base, terms
        self.__module__, self.__qualname__ = re.split(r"[.:](?=[^.:]*$)", name_of(estimator))

    def __call__(self, context: Any) -> Proof:
        from kapso_cost.estimators.verifying.task import verify

        estimator = load(self._estimator)
        if forward := getattr(type(estimator), "forward_call", None):  # `isolated`, `calibrated`
            proof: Proof = forward(estimator, _VERIFIER, self._for, context)
            return proof
        return verify(estimator, context.workspace_dir, self._base, self._terms)

    def _for(self, estimator: Estimator) -> "_Verifier":
        return _Verifier(estimator, self._base, self._terms)
