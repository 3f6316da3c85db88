import json
import shlex

import pytest

from kapso_cost import isolated
from kapso_cost.runner import landlock
from kapso_cost.testing import assert_contract
from support import branch, plan, write

COSTS = """
    import os, subprocess, time
    from decimal import Decimal
    from kapso.execution.cost_estimator import CostEstimate
    from kapso_cost import CannotPriceError, isolated
    import support

    good = support.plan
    def two(a, b): pass
    def raises(context): 1 / 0
    def hangs(context): time.sleep(600)
    def hogs(context): return [b"x" * 2**20 for _ in range(8000)]
    def exits(context): os._exit(0)
    def dollars(context): return CostEstimate(1, "USD", "why")
    def tidy(context):
        (context.workspace_dir / "scratch").mkdir()
        (context.workspace_dir / "scratch").rmdir()
        (context.workspace_dir / "src/job.py").unlink()
        return good(context)
    def drifts(context):
        with open("runs", "a") as runs:
            runs.write("x")
        return CostEstimate(99 + os.path.getsize("runs") % 2, "credits", "why")
    def untidy(context):
        (context.workspace_dir / "cache").touch()
        subprocess.Popen(["sleep", "600"])
        return CostEstimate(Decimal(1), "credits", "why", {"at": [str(context.workspace_dir)]})
    rescued = isolated(raises, fallback=good)
    def caches(context):
        open("cache", "w").close()
        return good(context)
    def guesses(context):
        try:
            return caches(context)
        except OSError:
            return support.seen()
    hides = isolated(caches, fallback=good)
    def typo(context): raise CannotPriceError("typo")
    refuses = isolated(typo, refuse_at=9)
    survives = isolated(exits, fallback=good)
"""


@pytest.fixture
def check(cli, repo, tmp_path):
    write(tmp_path, {"costs.py": COSTS})

    def run(name, *args):
        result = cli("check", f"costs.{name}", "--repo", repo, "--unit=credits", "--json", *args)
        return result.code, json.loads(result.out)

    return run


def codes(findings):
    return [finding["code"] for finding in findings]


def test_a_good_estimator_passes_without_warnings(check):
    report = {"estimator": "costs.good", "refs": ["HEAD"], "passed": True}
    status, found = check("good")
    del found["confined"]
    assert (status, found) == (0, {**report, "failures": [], "warnings": []})


@pytest.mark.skipif(not landlock.is_supported(), reason="needs Landlock 3")
@pytest.mark.parametrize(
    ("args", "status", "works", "reason"),
    [
        (["good"], 0, True, ""),
        (["caches"], 0, False, "Permission denied: 'cache'. It was confined"),
        (["hides"], 0, False, "the fallback answered"),
        (["guesses"], 0, False, "gave 1.0 credits and 2.0 credits"),
        (["raises"], 1, None, "no estimate at 'HEAD' anyway"),
        (["caches", "--confine"], 1, False, "Permission denied"),
        (["caches", "--writable=."], 0, True, ""),
    ],
)
def test_a_row_says_whether_it_works_confined(check, cli, args, status, works, reason):
    code, report = check(*args)
    assert (code, report["confined"]["works"]) == (status, works)
    assert reason in report["confined"]["reason"]
    for failure in report["failures"]:
        assert cli(*shlex.split(failure["reproduce"])[1:]).code == 3


def test_the_row_says_when_the_kernel_cannot_confine(check, cli, repo, monkeypatch):
    monkeypatch.setattr(landlock, "_version", lambda: 0)
    result = cli("check", "costs.good", "--repo", repo)
    assert (result.code, "confined: not tried: confinement needs" in result.out) == (0, True)


@pytest.mark.parametrize(
    ("args", "code"),
    [
        (["two"], "import"),
        (["raises"], "raised"),
        (["hangs", "--timeout=0.2"], "timeout"),
        (["hogs", "--memory=64MiB"], "memory"),
        (["exits"], "crashed"),
        (["dollars"], "invalid-estimate"),
    ],
)
def test_each_failure_has_a_code_and_a_command_that_reproduces_it(check, cli, args, code):
    status, report = check(*args)
    assert (status, codes(report["failures"])) == (1, [code])
    [failure] = report["failures"]
    again = cli(*shlex.split(failure["reproduce"])[1:])
    assert again.code == 3
    assert failure["message"].splitlines()[0] in again.err


def test_a_crash_fails_even_where_a_fallback_answers(check):
    status, report = check("survives")
    assert (status, codes(report["failures"])) == (1, ["crashed"])


def test_two_runs_must_agree_within_the_tolerance(check):
    assert codes(check("drifts", "--tolerance=0.9%")[1]["failures"]) == ["not-repeatable"]
    assert check("drifts", "--tolerance=0.01")[0] == 0


def test_warnings_do_not_fail(check):
    status, report = check("untidy")
    expected = ["wrote-in-worktree", "left-processes", "worktree-in-metadata"]
    assert (status, codes(report["warnings"])) == (0, expected)
    assert codes(check("rescued")[1]["warnings"]) == ["used-fallback"]
    assert codes(check("refuses")[1]["warnings"]) == ["used-refusal"]


def test_a_scratch_folder_that_the_estimator_removes_is_no_write(check):
    assert check("tidy")[1]["warnings"][0]["message"].startswith("it wrote to src/job.py;")


def test_all_failures_are_reported_together(check, repo):
    branch(repo, "empty", {"plan.json": None})
    branch(repo, "negative", {"plan.json": {"amount": -1}})
    status, report = check("good", "--ref=empty", "--ref=main", "--ref=negative", "--ref=absent")
    assert codes(report["failures"]) == ["raised", "invalid-estimate", "unreadable-ref"]
    assert status == 2


def test_the_paths_of_an_isolated_estimator_are_checked(repo):
    with pytest.raises(AssertionError, match=r"(?s)outside paths.*--path src"):
        assert_contract(isolated(plan, paths=["src"]), repo=repo)
