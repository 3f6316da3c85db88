import json
import re

import pytest

from campaigns import candidates, manifest, policy, run, saved
from four_candidates import CANDIDATES, COST, LINES, cost_lines
from kapso_cost import ConfigError, EstimatorError, UnknownRefError
from kapso_cost.campaign import read_campaign
from support import branch, commit, git, snapshot, write


def test_the_four_candidates_meet_kapsos_decisions(cli, repo):
    refs = [f"--ref=c{n}" for n, files in enumerate(CANDIDATES) if branch(repo, f"c{n}", files)]
    write(".", {"cost.yaml": {"cost": {**COST, "estimator": "support.plan"}}})
    before = snapshot(repo)
    done = cli("run", repo, "--config", "cost.yaml", *refs, "--ref=dear")
    assert (done.code, cost_lines(done.out)) == (0, LINES)
    assert snapshot(repo, skip=[".kapso"]) == before
    assert git(repo, "status", "--porcelain") == ""

    state, status = saved(repo), saved(repo, "status.json")
    nodes = state["strategy_state"]["node_history"]
    assert state["cost_config"] == {**COST, "estimator": "support.plan", "unit": "credits"}
    assert (state["last_stop"], state["maximize_scoring"]) == ("cost_budget_exhausted", True)
    assert [(n["node_id"], n["score"], n["evaluation_valid"]) for n in nodes] == [
        (0, 0.8, True),
        (1, None, False),
        (2, 0.9, True),
        (3, None, False),
    ]
    assert nodes[0]["measured_cost"] == {"amount": 1.5, "unit": "credits"}
    assert nodes[1]["cost_refusal"] == {
        "estimate": {"amount": 6.0, "unit": "credits", "basis": "The plan", "metadata": {}},
        "cap": 5.0,
        "reason": "cap_per_candidate",
        "campaign_cost_used": 1.5,
    }
    assert status["platform_budget"] == {"used": 4.5, "budget": 8, "unit": "credits", "refused": 2}
    assert (status["state"], status["best"]) == ("done", {"score": 0.8, "node": 0})
    assert [note[6:] for note in status["recent"][1::2]] == [
        "node 0 completed score=0.8; cost: 1.5 credits (measured)",
        "node 1 completed score=None; refused: cap_per_candidate (6.0 estimate, cap 5.0)",
        "node 2 completed score=0.9; cost: 3.0 credits (estimate)",
        "node 3 completed score=None; refused: campaign_budget (4.0 estimate, 4.5/8.0 used)",
    ]


def test_a_budget_can_be_spent_to_the_last_decimal(repo):
    refs = candidates(repo, (0.1, manifest(score=1)), (0.2, manifest(score=2)), (0, "exit 9"))
    lines = []
    campaign = run(repo, refs, policy(campaign_budget=0.3), on_line=lines.append)
    assert [node.score for node in campaign.nodes] == [1, 2]
    assert (campaign.cost_used, campaign.stopped_reason) == (0.3, "cost_budget_exhausted")
    assert lines[-1] == "[Orchestrator] Stopping: platform budget spent"
    assert read_campaign(repo) == campaign


def test_refs_run_before_the_builder(repo):
    commit(repo, {"run.sh": manifest(score=1)})
    campaign = run(repo, ["main"], builder="touch new", iterations=2)
    assert [(node.parent_node_id, node.score) for node in campaign.nodes] == [(None, 1), (0, 1)]


def test_minimizing_prefers_the_lower_score(repo):
    refs = candidates(repo, (1, manifest(score=2)), (1, manifest(score=1)))
    campaign = run(repo, [*refs, refs[0]], maximize=False)
    assert (campaign.best.branch_name, len(campaign.nodes)) == ("c1", 2)
    assert campaign.stopped_reason == "max_iterations"


def test_the_estimator_is_told_of_its_candidate(repo):
    config = policy(estimator="campaigns.describes_its_context")
    campaign = run(repo, ["main", "dear"], config, goal="Go", evaluator="true")
    assert campaign.nodes[1].estimated_cost.amount == 1
    assert campaign.nodes[1].estimated_cost.metadata == {
        "iteration": 2,
        "goal": "Go",
        "git_ref": "dear",
        "parent_ref": git(repo, "rev-parse", "main"),
        "commit": git(repo, "rev-parse", "dear"),
    }


def test_a_branch_that_moves_does_not_change_what_is_evaluated(repo):
    move = f"git -C {repo} branch --force c1 dear\n"
    refs = candidates(repo, (1, move + manifest(score=1)), (3, manifest(score=2)))
    node = run(repo, refs).nodes[1]
    assert (node.cost.amount, node.score) == (3, 2)


def test_with_cost_disabled_nothing_speaks_of_it(cli, repo):
    refs = candidates(repo, (9, manifest(score=1)))
    write(".", {"c.yaml": "cost: {enabled: false, campaign_budget: 0, estimator: no.such}"})
    shown = cli("run", repo, "--config", "c.yaml", "--evaluator", "sh run.sh", "--ref", *refs).out
    assert "Best: c0 (node 0), score 1.0" in shown
    for view in (
        "watch --tree",
        "watch --json --tree",
        "history",
        "history --csv",
        "report",
        "report --json",
        "show",
    ):
        done = cli(*view.split(), repo)
        assert "c0" in done.out
        shown += done.out
    shown += json.dumps([saved(repo), saved(repo, "status.json")["recent"]])
    shown = shown.replace(str(repo), "")  # its path has the name of this test
    assert not re.search(
        r"cost|credit|estimate|platform", shown.replace("kapso-cost", ""), re.IGNORECASE
    )


def test_mistakes_are_found_before_anything_runs(repo):
    refs = candidates(repo, (1, f"touch {repo}/ran"))
    with pytest.raises(ConfigError, match=r"cost.estimator no.such cannot be loaded"):
        run(repo, refs, policy(estimator="no.such"))
    with pytest.raises(ConfigError, match=r"judge no.such cannot be loaded"):
        run(repo, refs, judge="no.such")
    with pytest.raises(UnknownRefError, match="did you mean 'dear'"):
        run(repo, [*refs, "daer"])
    assert not (repo / "ran").exists()
    assert not (repo / ".kapso/run_state.json").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "give refs or a builder"),
        (["--builder", "true"], "go together"),
        (["--ref", "main", "--cost-per-hour", "-1"], "not a number from 0 up"),
        (["--ref", "main", "--evaluator", " "], "must be a shell command"),
        (["--ref", "main", "--evaluator", "pyhton run.py"], "program 'pyhton' is not found"),
        (["--builder", "./absent.sh", "--iterations", "3"], "builder cannot be run"),
        (["--ref", "main", "--resume"], "no campaign to resume"),
        (["--ref", "main", "--config", "absent.yaml"], "cannot read absent.yaml"),
        (["--ref", "main", "--config", "env.yaml"], "session_env_defaults.V must be text"),
    ],
)
def test_bad_usage_exits_2(cli, repo, args, message):
    env = "search_strategy: {params: {session_env_defaults: {V: 3.10}}}"
    write(".", {"cost.yaml": "cost: {}", "env.yaml": env})
    done = cli("run", repo, "--config", "cost.yaml", *args)
    assert (done.code, message in done.err) == (2, True), done.err


@pytest.mark.parametrize("command", ["A=1 true", "if true; then :; fi", "f () { :; }; f", "cd ."])
def test_any_shell_command_may_be_the_evaluator(repo, command):
    assert run(repo, ["main"], evaluator=command).nodes[0].returncode == 0


@pytest.mark.parametrize("wrong", [{"goal": None}, {"maximize": None}])
def test_nothing_is_recorded_that_could_not_be_read_back(repo, wrong):
    with pytest.raises(TypeError, match="goal must be text"):
        run(repo, ["main"], **wrong)


def test_a_policy_that_was_never_switched_on_is_pointed_out(repo, tmp_path):
    write(tmp_path, {"c.yaml": "cost: {estimator: support.plan, campaign_budget: 0}"})
    with pytest.warns(UserWarning, match="lacks `enabled: true`"):
        run(repo, ["main"], tmp_path / "c.yaml")


def test_limits_that_are_off_are_pointed_out_to_a_python_caller_too(repo):
    with pytest.warns(UserWarning, match="no limit applies"):
        run(repo, ["main"], policy(enabled=False, cap_per_candidate=1))


def test_an_estimate_in_another_unit_is_never_charged(repo):
    with pytest.raises(EstimatorError, match="its unit is 'credits', but 'usd' is expected"):
        run(repo, ["main"], policy(unit="usd"))
    assert read_campaign(repo).nodes[0].stage == "pending"


def test_a_bare_repository_holds_its_own_campaign(repo, tmp_path):
    refs = candidates(repo, (1, manifest(score=1)))
    git(tmp_path, "clone", "--bare", repo, "bare.git")
    run(tmp_path / "bare.git", refs)
    assert read_campaign(tmp_path / "bare.git").best.score == 1
