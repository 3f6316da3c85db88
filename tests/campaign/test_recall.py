"""`run --resume` with little else on its command line."""

import pytest

from campaigns import manifest, policy, run, saved
from kapso_cost import KapsoCostError
from kapso_cost.campaign import read_campaign
from kapso_cost.runner import landlock
from support import write

OPTIONS = [
    *["--goal=Go", "--minimize", "--judge=campaigns.by_score", "--cost-per-hour=1", "--lanes=2"],
    *["--deadline=50", "--timeout=none", "--memory=1GiB", "--max-commit-size=none"],
    *["--keep-going", "--max-failures=7", "--patience=8", "--skip-duplicates"],
    *["--skip-over-budget", "--stop-overruns", "--link=data", "--mode=B"],
]


def setup_of(repo):
    setup = saved(repo)["setup"]
    return setup | {"options": setup["options"] | {"typed": None}}


def test_it_recalls_every_option_from_any_folder_and_builds_only_with_iterations(
    cli, repo, tmp_path, monkeypatch
):
    cost = policy(estimator="local.plan").model_dump()
    params = {"cost": cost, "session_env_defaults": {"WORD": "kept"}}
    config = {"modes": {"A": {}, "B": {"search_strategy": {"params": params}}}}
    write(tmp_path, {"c.yaml": config, "local.py": "from support import plan"})
    write(repo, {".git/info/exclude": "data", "data": ""})
    builder = ["--builder=echo $WORD $KAPSO_ITERATION | tee n", "--evaluator", manifest(score=1)]
    assert cli("run", repo, "--config=c.yaml", *OPTIONS, *builder, "--iterations=1").code == 0
    first = setup_of(repo)
    for args, solutions in [([], ["kept 1"]), (["--iterations=2"], ["kept 1", "kept 2"])]:
        monkeypatch.chdir(repo / "src")
        done = cli("run", "--resume", *args)
        assert (done.code, done.err, done.out.endswith(f"show {repo}\n")) == (0, "", True)
        assert [node.solution for node in read_campaign(repo).nodes] == solutions
        assert setup_of(repo) == first
    assert cli("run", repo, "--resume", "--no-stop-overruns", "--lanes=1").code == 0
    assert setup_of(repo)["options"] == first["options"] | {"stop_overruns": False, "lanes": 1}
    assert "the goal was 'Go'" in cli("run", repo, "--resume", "--goal=Stop").err


def test_an_edit_to_the_settings_counts_unless_a_command_line_overrode_it(cli, repo, monkeypatch):
    def settings(budget, number):
        return f"""
            estimator = "support.plan"
            cost.campaign_budget = {budget}
            run = {{evaluator = "true", builder = "true", lanes = {number}, patience = {number}}}
        """

    monkeypatch.chdir(repo)
    write(repo, {"kapso-cost.toml": settings(1, 1)})
    cli("run", "--iterations=1", "--patience=5")
    write(repo, {"kapso-cost.toml": settings(9, 2)})
    assert "--raise-limits allows that" in cli("run", "--resume").err
    assert "Platform cost: 2.0/9.0" in cli("run", "--resume", "--raise-limits").out
    write(repo, {"kapso-cost.toml": None})
    assert "Platform cost: 2.0/9.0" in cli("run", "--resume").out
    options = saved(repo)["setup"]["options"]
    assert (options["lanes"], options["patience"]) == (2, 5)


def test_a_resume_of_a_python_callers_campaign_keeps_its_estimator_confined(cli, repo, tmp_path):
    try:
        landlock.require_support()
    except KapsoCostError as error:
        pytest.skip(str(error))
    (tmp_path / "cache").mkdir()
    estimator = f"""
        import support
        def estimate(context):
            open("{tmp_path}/cache/allowed", "w").close()
            open("{tmp_path}/" + context.git_ref, "w").close()
            return support.plan(context)
    """
    write(tmp_path, {"scribbler.py": estimator})
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        limits = policy(estimator="scribbler.estimate")
        run(repo, ["main"], limits, writable=[tmp_path / "cache"], keep_going=True)
    assert cli("run", repo, "--resume", "--ref=dear").code == 0
    assert [
        f"denied: '{tmp_path}/{n.branch_name}" in n.feedback for n in read_campaign(repo).nodes
    ] == [True, True]
    assert cli("run", repo, "--resume", "--ref=HEAD", "--no-confine").code == 0
    assert read_campaign(repo).nodes[2].cost.amount == 2


def test_a_build_that_was_interrupted_is_no_failure(cli, repo):
    write(".", {"c.yaml": {"cost": policy().model_dump()}})
    args = ["--config=c.yaml", "--builder=./absent", "--iterations=1", "--max-failures=1"]
    assert "cannot be run" in cli("run", repo, *args).err
    assert cli("run", repo, "--resume").code == 0
    assert cli("show", repo, 0).out.splitlines()[0].endswith("(interrupted)")


def test_the_help_has_every_option_in_a_group(cli):
    assert cli("run", "--help").out.endswith("Other:\n  -h, --help  Show this message and exit.\n")
