import json
import shutil

import pytest

from support import branch, write

COSTS = """
    import pathlib
    from support import plan

    def estimate(context):
        pathlib.Path("rates.txt").read_text()
        return plan(context)
"""
GATED = """
estimator = "costs.estimate"
[try]
ref = "dear"
json = true
max-increase = [3.9, "500%"]
merge-base = true
"""


@pytest.fixture
def project(cli, repo, monkeypatch):
    """Writes files at the top, and runs the command from a subfolder."""
    write(repo, {"costs.py": COSTS, "rates.txt": ""})

    def run(files, *args):
        write(repo, files)
        monkeypatch.chdir(repo / "src")
        return cli(*args)

    return run


@pytest.mark.parametrize(
    "files",
    [
        {"kapso-cost.toml": GATED.replace("\n", "\r\n").encode("utf-8-sig")},
        {"pyproject.toml": "[tool.kapso-cost]" + GATED.replace("[try]", "[tool.kapso-cost.try]")},
    ],
    ids=lambda files: next(iter(files)),
)
def test_settings_stand_for_flags(project, files):
    result = project(files, "try", "--base=main", "--repo=..")
    assert (result.code, json.loads(result.out.splitlines()[1])["refused"]) == (1, "max_increase")


def test_a_limit_on_change_waits_for_a_base(project):
    result = project({"kapso-cost.toml": GATED}, "try")
    assert (result.code, json.loads(result.out)["amount"]) == (0, 6)


def test_the_command_line_wins(project):
    flags = ("--base=main", "--max-increase=4", "--markdown")
    result = project({"kapso-cost.toml": GATED}, "try", *flags)
    assert (result.code, result.out.split("**")[1]) == (0, "Within the cost limits.")


@pytest.mark.parametrize(
    ("setting", "flag", "amount"),
    [("uncommitted = true", "--ref=dear", 6), ("branches = 'd*'", "--uncommitted", 3)],
)
def test_the_command_line_chooses_between_refs_and_the_working_copy(project, setting, flag, amount):
    files = {"kapso-cost.toml": f"[try]\n{setting}", "plan.json": {"amount": 3}}
    assert json.loads(project(files, "try", "support.plan", "--json", flag).out)["amount"] == amount


def test_the_command_line_turns_a_switch_off(project):
    result = project({"kapso-cost.toml": GATED}, "try", "--no-json", "--no-merge-base")
    assert (result.code, result.out.split()[:2]) == (0, ["ref", "dear"])


def test_another_estimator_is_imported_from_the_current_folder(project):
    files = {"kapso-cost.toml": GATED, "src/costs.py": "from support import plan as other"}
    assert project(files, "try", "costs.other").code == 0


def test_the_ref_being_priced_cannot_lift_its_limit(project, repo):
    branch(repo, "lax", {"plan.json": {"amount": 9}, "kapso-cost.toml": "[try]\ncap = 99"})
    files = {"costs.py": COSTS, "rates.txt": "", "kapso-cost.toml": f"{GATED}cap = 8"}
    assert project(files, "try", "--ref=lax").code == 1


def test_check_and_run_have_tables_of_their_own(project):
    settings = """
        estimator = "costs.estimate"
        check.unit = "usd"
        run = {repo = ".", config = "cost.yaml", evaluator = "true", ref = ["dear"]}
    """
    policy = "cost: {enabled: true, estimator: costs.estimate}"
    files = {"kapso-cost.toml": settings, "cost.yaml": policy}
    assert "'usd' is expected" in project(files, "check").out
    assert "Platform cost: 6" in project(files, "run").out


def test_the_cost_policy_can_stand_in_the_settings_and_a_config_wins(project, repo):
    settings = """
        estimator = "costs.estimate"
        cost.cap_per_candidate = 5
        run = {evaluator = "true", ref = ["main", "dear"]}
    """
    done = project({"kapso-cost.toml": settings}, "run")
    assert "Platform cost: 2.0 credits, 1 candidate refused" in done.out
    shutil.rmtree(repo / ".kapso")
    other = {"src/other.yaml": "cost: {enabled: true, estimator: support.plan}"}
    assert "Platform cost: 8.0 credits" in project(other, "run", "--config=other.yaml").out
    assert "--mode names" in project({}, "run", "--mode=A").err
    assert "give --config, or a [cost]" in project({"kapso-cost.toml": ""}, "run", "--ref=main").err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[try]\nmax_increase = 1",
            "try.max_increase is not a setting; did you mean max-increase?",
        ),
        ("cap = 1", "cap is not a setting; the choices are estimator, try, verify, check"),
        ("run.lane = 2", "run.lane is not a setting; did you mean lanes?"),
        ("cost = 1", "cost must be a table"),
        ("cost.campaign-budget = 1", "did you mean campaign_budget?"),
        ("cost = {estimator = 'a.b', weight = -1}", "cost.weight must not be negative"),
        ("cost.weight = 1", "cost.estimator is required"),
        ("cost = {}\nrun.config = 'c.yaml'", "each give a cost policy"),
        ("try = 1", "try must be a table"),
        ("estimator = 1", "estimator is wrong: write text in quotes, not 1"),
        ("try.max-increase = ['1%', 'ten']", "try.max-increase is wrong: 'ten' is not"),
        ("try.cap = true", "try.cap is wrong: write a number"),
        ("try.cap = [1]", "try.cap is wrong: write a number"),
        ("try.cap = nan", "try.cap is wrong: 'nan' is not"),
        ("try.jobs = 1.5", "try.jobs is wrong"),
        ("try.json = 'no'", "try.json is wrong: write true or false"),
        ("try.path = '/etc'", "sets path"),
        ("try.max-increase = 10%", "is not valid TOML"),
        ("try.cap = 1".encode("utf-16"), "is not UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_names_the_file_and_the_key(project, text, message):
    result = project({"kapso-cost.toml": text}, "try", "costs.estimate", "--cap=1")
    assert (result.code, "kapso-cost.toml" in result.err) == (2, True)
    assert message in result.err


@pytest.mark.parametrize(
    ("files", "code", "message"),
    [
        ({"pyproject.toml": "[tool.kapso-cost]\nx = 1"}, 2, "tool.kapso-cost.x is not a setting"),
        ({"pyproject.toml": "[tool.kapso_cost]"}, 2, "as the table [tool.kapso-cost]"),
        ({"pyproject.toml": "[tool.kapso-cost]\nx"}, 2, "pyproject.toml is not valid TOML"),
        ({"pyproject.toml": "[project"}, 0, "it is ignored"),
        (
            {"pyproject.toml": "[tool.kapso-cost]", "kapso-cost.toml": ""},
            0,
            "toml is used, and not",
        ),
    ],
    ids=range(5),
)
def test_settings_in_pyproject_are_never_dropped_in_silence(project, files, code, message):
    result = project(files, "try", "support.plan")
    assert (result.code, message in result.err) == (code, True)
