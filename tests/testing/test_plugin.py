import pytest

from support import output, python

TESTS = """
import json, time
from kapso_cost import CostEstimate

def price(context):
    plan = json.loads((context.workspace_dir / "q/plan.json").read_text())
    assert not (context.workspace_dir / "old").exists()
    (context.workspace_dir / "cache").touch()
    return CostEstimate(plan["rows"] / 100, "credits", "Rows")

def drifting(context):
    return CostEstimate(time.time_ns() % 10**12, "credits", "Clock")

def test_estimate(cost_candidate):
    candidate = cost_candidate({"q/plan.json": {"rows": 250}}, parent={"old": b""})
    assert candidate.estimate(price).amount == 2.5

def test_contract(cost_candidate):
    cost_candidate({"q/plan.json": '{"rows": 1}'}).assert_contract(price, unit="credits")

def test_broken(cost_candidate):
    cost_candidate({}).assert_contract(drifting)
"""


@pytest.mark.heavy
@pytest.mark.parametrize(
    "args", [["--timeout=100"], ["-n2", "--timeout=100", "--timeout-method=thread"]]
)
def test_the_fixture_estimates_and_asserts_the_contract(pytester, args):
    pytester.makepyfile(**{"tests/test_costs": TESTS})
    result = pytester.runpytest_subprocess(*args)
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(
        ["*not-repeatable*", "*reproduce: PYTHONPATH=*tests kapso-cost try test_costs.drifting*"]
    )
    result.stdout.fnmatch_lines(["*ContractWarning*wrote-in-worktree*"])


def test_loading_the_plugin_imports_almost_nothing():
    code = """
        import sys, pytest
        before = set(sys.modules)
        import kapso_cost.testing.plugin
        print(*sorted(set(sys.modules) - before))
    """
    ours = ["", ".contract", ".contract.framework", ".contract.lazy", ".testing", ".testing.plugin"]
    assert output(python(code)).split() == [f"kapso_cost{name}" for name in ours]
