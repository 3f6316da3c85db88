import json
import sys

import pytest
from kapso.execution.cost_estimator import CostEstimate

from kapso_cost import InvalidEstimateError, estimate_in_worktree
from support import write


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


def test_check_says_what_kapso_would_reject(cli, repo, tmp_path):
    source = """
        from decimal import Decimal
        import kapso_cost
        from kapso.execution.cost_estimator import CostEstimate
        def exact(context): return CostEstimate(Decimal(1), "credits", "why")
        async def ours(context): return kapso_cost.CostEstimate(1, "credits", "why")
    """
    write(tmp_path, {"costs.py": source})
    for name, reason in [("exact", "a Decimal"), ("ours", "async, and it returns kapso_cost's")]:
        report = json.loads(cli("check", f"costs.{name}", "--repo", repo, "--json").out)
        [warning] = report["warnings"]
        assert warning["code"] == "kapso-rejects"
        assert reason in warning["message"]
