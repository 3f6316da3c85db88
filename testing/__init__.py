"""Contract tests for estimators, and the conformance suite for warehouses.

pytest imports this package in every project where we are installed, so it
imports nothing more of ours until it is used.
"""

import os
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kapso_cost.contract import lazy

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from kapso_cost.contract.context import Estimator
    from kapso_cost.engine.options import Keywords
    from kapso_cost.testing.conformance import WarehouseSuite

__all__ = ["ContractWarning", "WarehouseSuite", "assert_contract"]

__getattr__ = lazy.on_first_use(__name__, {"WarehouseSuite": "conformance"})


class ContractWarning(UserWarning):
    """An estimator works, but does something that it probably should not."""


def assert_contract(
    estimator: "Estimator",
    *,
    repo: str | os.PathLike[str] = ".",
    refs: Iterable[str] = ("HEAD",),
    tolerance: float = 0.0,
    **options: "Unpack[Keywords]",
) -> None:
    """Run the checks of `kapso-cost check`, and raise one AssertionError with every failure.

    Two runs on one commit may differ by `tolerance`, a fraction of the larger
    amount. The other options are those of `estimate_in_worktree`.
    """
    __tracebackhide__ = True
    from kapso_cost.engine.options import from_keywords
    from kapso_cost.testing.checks import check

    report = check(estimator, repo, refs, from_keywords(options), tolerance)
    for finding in report.warnings:
        warnings.warn(str(finding), ContractWarning, stacklevel=2)
    if report.failures:
        raise AssertionError(str(report))
