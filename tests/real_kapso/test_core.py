import json
import sys

import pytest
from kapso.execution.cost_estimator import CostEstimate

from kapso_cost import InvalidEstimateError, estimate_in_worktree


def test_kapsos_own_estimate_is_validated(repo):
    assert estimate_in_worktree("kapso_estimators.plain", repo=repo, ref="dear").amount == 6
    with pytest.raises(InvalidEstimateError, match="must be a number, not True"):
        estimate_in_worktree(lambda _: CostEstimate(True, "credits", "why"), repo=repo)


def test_once_needed_kapso_is_there_before_any_estimator_starts(repo):
    def estimate(context):
        import kapso_cost

        return kapso_cost.CostEstimate(int("kapso.core" in sys.modules), "credits", "why")

    estimate_in_worktree("kapso_estimators.plain", repo=repo, timeout=1.5)
    assert estimate_in_worktree(estimate, repo=repo).amount == 1


def test_check_has_no_objection_to_kapsos_class(cli, repo):
    report = json.loads(cli("check", "kapso_estimators.plain", "--repo", repo, "--json").out)
    assert (report["failures"], report["warnings"]) == ([], [])
