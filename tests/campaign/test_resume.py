import shutil
import signal
import subprocess

import pytest

from campaigns import candidates, manifest, policy, run, saved, store_four
from kapso_cost import CampaignError, ConfigError, EstimatorError
from kapso_cost.campaign import read_campaign
from support import ROOT, alive, commit, git, python, snapshot, wait_for_text, wait_until, write

SCORES = manifest(score=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"config": policy(cap_per_candidate=4)},
            "cost.cap_per_candidate was 5.0, and is now 4.0. To start",
        ),
        ({"config": policy(cap_per_candidate=4), "raise_limits": True}, "cost.cap_per_candidate"),
        ({"config": policy()}, "is now None .--raise-limits allows that"),
        ({"config": policy(cap_per_candidate=5, weight=1), "raise_limits": True}, "cost.weight"),
        ({"config": policy(cap_per_candidate=5, estimator="a.b")}, "cost.estimator was"),
        ({"config": policy(enabled=False)}, "cost.enabled was True, and is now False. To start"),
        ({"evaluator": "true"}, "the evaluator was 'sh run.sh'"),
        ({"judge": "support.plan"}, "the judge was None"),
        ({"cost_per_hour": 3}, "--cost-per-hour. was None, and is now 3.0"),
        ({"goal": "Other"}, "the goal was ''"),
        ({"maximize": False}, "the direction was 'maximize'"),
    ],
)
def test_a_changed_setting_is_rejected_by_name(repo, change, message):
    settings = {"config": policy(cap_per_candidate=5)}
    run(repo, ["main"], **settings)
    before = saved(repo)
    with pytest.raises(ConfigError, match=message):
        run(repo, ["dear"], resume=True, **(settings | change))
    assert saved(repo) == before


def test_a_change_to_the_registered_evaluators_folder_is_rejected(repo):
    run(repo, ["main"])
    commit(repo, {"kapso_evaluation/new.py": ""})
    with pytest.raises(ConfigError, match="kapso_evaluation/ changed on main"):
        run(repo, ["dear"], resume=True)


def test_a_raised_limit_is_recorded_and_gives_a_refused_ref_another_turn(repo):
    refs = candidates(repo, (2, SCORES), (3, SCORES))
    assert run(repo, refs, policy(campaign_budget=4)).stopped_reason == "cost_budget_exhausted"
    again = run(repo, refs, policy(campaign_budget=4), resume=True)
    assert (len(again.nodes), again.stopped_reason) == (2, "cost_budget_exhausted")
    campaign = run(repo, refs, policy(campaign_budget=9), resume=True, raise_limits=True)
    assert [node.score for node in campaign.nodes] == [1, None, 1]
    assert (campaign.cost_used, campaign.stopped_reason) == (5, "max_iterations")
    [raised] = saved(repo)["setup"]["raised_limits"]
    assert (raised["setting"], raised["from"], raised["to"]) == ("cost.campaign_budget", 4, 9)


def test_a_raised_limit_gives_a_refused_build_another_turn(repo):
    options = {"builder": "echo idea", "iterations": 1, "evaluator": SCORES}
    run(repo, config=policy(campaign_budget=1), **options)
    raised = {"config": policy(campaign_budget=9), "resume": True, "raise_limits": True}
    for _ in range(2):
        campaign = run(repo, **raised, **options)
        refused, retried = campaign.nodes
        assert (retried.commit, retried.solution, retried.score) == (refused.commit, "idea", 1)
        assert campaign.stopped_reason == "max_iterations"


def test_a_ref_is_a_new_candidate_only_once_it_has_moved(repo):
    run(repo, ["main", "dear"])
    git(repo, "branch", "--delete", "--force", "dear")
    assert len(run(repo, ["main", "dear"], resume=True).nodes) == 2
    commit(repo, {"run.sh": SCORES})
    assert [n.score for n in run(repo, ["main", "dear"], resume=True).nodes] == [None, None, 1]


def test_iterations_go_on_counting_and_a_spent_budget_builds_nothing(repo, tmp_path):
    options = {"builder": f"echo $KAPSO_ITERATION >> {tmp_path}/built", "evaluator": "true"}
    config = policy(campaign_budget=4)
    run(repo, config=config, iterations=1, **options)
    for _ in range(2):
        campaign = run(repo, config=config, iterations=5, resume=True, **options)
        assert campaign.stopped_reason == "cost_budget_exhausted"
    assert (tmp_path / "built").read_text() == "1\n2\n"


@pytest.mark.parametrize("mended", [True, False])
def test_an_estimators_failure_stops_loudly_and_keeps_the_build(cli, repo, tmp_path, mended):
    write(".", {"c.yaml": {"cost": policy().model_dump()}})
    builder = f"echo x >> {tmp_path}/built; git rm -q plan.json"
    args = ("run", repo, "--config", "c.yaml", "--builder", builder, "--iterations", 1)
    done = cli(*args, "--evaluator", SCORES)
    assert (done.code, "FileNotFoundError" in done.err, "--resume" in done.err) == (3, True, True)
    assert saved(repo, "status.json")["state"] == "failed"
    if mended:
        git(repo, "branch", "--force", read_campaign(repo).nodes[0].branch_name, "dear")
    assert cli(*args, "--evaluator", SCORES, "--resume", "--keep-going").code == 0
    campaign = read_campaign(repo)
    assert (campaign.nodes[0].score, campaign.cost_used) == ((1, 6) if mended else (None, 0))
    assert (tmp_path / "built").read_text() == "x\n"


@pytest.mark.parametrize(
    ("how", "printed", "charged"),
    [(signal.SIGKILL, 1, 2), (signal.SIGKILL, 3, 3), (signal.SIGINT, 3, 3)],
)
def test_a_run_cut_short_is_ended_stays_charged_and_is_not_run_again(
    cli, repo, tmp_path, how, printed, charged
):
    hang = f"{manifest(score=9, cost=f'{printed} credits')}echo $$ >> {tmp_path}/pid; exec sleep 99"
    refs = candidates(repo, (2, hang), (1, SCORES))
    code = "import sys, campaigns; campaigns.run(sys.argv[1], sys.argv[2:])"
    with python(code, repo, *refs, stderr=subprocess.DEVNULL) as host:
        pid = wait_for_text(tmp_path / "pid")
        assert read_campaign(repo).cost_used == 2
        wait_until(lambda: "phase: evaluation" in cli("watch", repo).out)
        assert cli("watch", repo).out.startswith("RUNNING")
        with pytest.raises(CampaignError, match=f"being run by pid {host.pid} on"):
            run(repo, refs, resume=True)
        host.send_signal(how)
    wait_until(lambda: not alive(pid))
    shown = cli("watch", repo, "--follow").out
    assert shown.startswith("DEAD" if how == signal.SIGKILL else "INTERRUPTED")
    assert "error" not in shown
    assert read_campaign(repo).cost_used == (2 if how == signal.SIGKILL else charged)
    campaign = run(repo, refs, resume=True)
    assert [(node.score, node.cost.amount) for node in campaign.nodes] == [(None, charged), (1, 1)]
    assert "was interrupted" in campaign.nodes[0].feedback
    assert (tmp_path / "pid").read_text() == pid
    for view in (["history", repo], ["show", repo, 0], ["watch", repo, "--tree"], ["report", repo]):
        assert ("interrupted" in (text := cli(*view).out), "invalid" in text) == (True, False)


def test_a_full_disk_loses_nothing_and_starts_nothing(repo, tmp_path):
    def fill_disk(line):
        if "scored" in line:
            (repo / ".kapso/run_state.json.new").symlink_to("/dev/full")

    refs = candidates(repo, (2, SCORES), (3, f"echo ran >> {tmp_path}/runs; {SCORES}"))
    with pytest.raises(CampaignError, match=r"run_state.json: No space left on device"):
        run(repo, refs, on_line=fill_disk)
    assert (read_campaign(repo).cost_used, (tmp_path / "runs").exists()) == (2, False)
    assert run(repo, refs, resume=True).cost_used == 5


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "a campaign of Kapso's"),
        ({"run_state.json": '{"goal": "cut sh'}, "is corrupt, and was left as it is"),
        ({"run_state.json": {"format_version": 5}}, "format_version 5, which is newer"),
        ({"run_state.json": None, "status.json": "{}"}, "a campaign of Kapso's"),
    ],
)
def test_what_is_not_ours_or_not_readable_is_left_alone(repo, files, message, resume):
    write(store_four(repo) / ".kapso", files)
    before = snapshot(repo)
    with pytest.raises(CampaignError, match=message):
        run(repo, ["main"], resume=resume)
    assert snapshot(repo) == before


def test_our_own_campaign_is_not_overwritten(repo):
    before = run(repo, ["main"])
    with pytest.raises(CampaignError, match="add --resume"):
        run(repo, ["dear"])
    assert read_campaign(repo) == before


def test_a_build_that_was_recorded_but_not_named_gets_its_branch(repo):
    options = {"builder": "rm plan.json", "iterations": 1}
    with pytest.raises(EstimatorError):
        run(repo, **options)
    [node] = read_campaign(repo).nodes
    git(repo, "branch", "--delete", "--force", node.branch_name)
    run(repo, resume=True, keep_going=True, **options)
    assert git(repo, "rev-parse", node.branch_name) == node.commit


def test_format_1_opens_whole_and_resumes(repo):
    shutil.copytree(ROOT / "tests/campaign/format_1/four", repo / ".kapso")
    text = (repo / ".kapso/run_state.json").read_text()
    old = saved(repo)["setup"]["baseline_commit"]
    write(repo, {".kapso/run_state.json": text.replace(old, git(repo, "rev-parse", "main"))})
    before = saved(repo)["strategy_state"]["node_history"]
    campaign = run(repo, ["main"], read_campaign(repo).policy, evaluator=None, resume=True)
    assert (campaign.cost_used, campaign.best.score, len(campaign.nodes)) == (4.5, 0.8, 5)
    for old, new in zip(before, saved(repo)["strategy_state"]["node_history"], strict=False):
        assert old.items() <= new.items()
