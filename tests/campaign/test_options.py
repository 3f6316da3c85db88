"""--link, --max-failures and --skip-duplicates, and the hints when they are off."""

import pytest

from campaigns import built, candidates, hints, manifest, policy, run, saved
from kapso_cost import ConfigError
from kapso_cost.campaign import read_campaign
from support import commit, git, write

SCORES = manifest(score=1)


@pytest.fixture
def data(repo):
    commit(repo, {".gitignore": "data/\n.env\nsets/*.csv", "sets/README": ""})
    write(repo, {"data/rows": "a", ".env": "b", "sets/one.csv": "c", "loose": ""})


@pytest.mark.usefixtures("data")
def test_a_link_is_there_for_both_commands_and_is_never_committed_or_deleted(repo, tmp_path):
    show = "cat data/rows .env sets/one.csv"
    script = f"cat > {tmp_path}/brief; {show} > seen; git add -A; git clean -qxfd -e data"
    node = built(repo, script, f"cat seen; {show}", link=["data/", repo / ".env", "sets"])
    assert node.evaluation_output == "abcabc"
    assert git(repo, "diff", "--name-only", "main", node.commit) == "seen"
    assert [(repo / name).read_text() for name in ("data/rows", ".env")] == ["a", "b"]
    assert "real files: .env, data, sets/one.csv." in (tmp_path / "brief").read_text()


@pytest.mark.usefixtures("data")
def test_a_builder_cannot_have_us_remove_the_real_files(repo):
    built(repo, f"rm -r sets; ln -s {repo}/sets sets", link=["sets/one.csv"], max_commit_size=1)
    assert sorted(path.name for path in (repo / "sets").iterdir()) == ["README", "one.csv"]


@pytest.mark.usefixtures("data")
def test_only_an_ignored_path_of_the_checkout_can_be_linked(repo):
    problems = {"dta": "does not exist", "loose": "not ignore", "src": "not ignore"}
    for path, problem in (problems | dict.fromkeys(["..", ".", ".git"], "your own")).items():
        with pytest.raises(ConfigError, match=f"cannot link {path}: .*{problem}"):
            run(repo, ["main"], link=[path])


@pytest.mark.usefixtures("data")
def test_each_option_is_suggested_once_where_it_would_have_helped(repo):
    lines = []
    run(repo, builder="true", iterations=4, evaluator="cat $PWD/data/rows", on_line=lines.append)
    assert hints(lines) == [
        "[Hint] git ignores data/rows, so no worktree has it; --link data/rows adds it",
        "[Hint] node 1 has the files of node 0; --skip-duplicates would not have run it again",
        "[Hint] 3 candidates in a row have failed; --max-failures 3 would stop here",
    ]


def test_a_logged_out_agent_stops_the_campaign_and_a_resume_goes_on(cli, repo):
    write(".", {"c.yaml": {"cost": policy().model_dump()}})
    args = ["run", repo, "--config=c.yaml", "--evaluator", SCORES, "--max-failures=2"]
    done = cli(*args, "--builder", "echo Please log in; exit 1", "--iterations", 20)
    assert (done.code, done.out.count("Please log in")) == (2, 2)
    assert "2 failures in a row" in done.err
    assert saved(repo, "status.json")["stopped_reason"] == "repeated_failure"
    assert cli(*args, "--builder", "true", "--iterations", 3, "--resume").code == 0
    assert [node.score for node in read_campaign(repo).nodes] == [None, None, 1]


def test_refusals_and_duplicates_neither_count_as_failures_nor_reset_the_count(repo):
    scripts = [(1, "exit 1"), (1, SCORES), (1, "exit 2"), (9, ""), (1, SCORES), (1, "exit 3")]
    refs, limits = [*candidates(repo, *scripts), "main"], policy(cap_per_candidate=5)
    campaign = run(repo, refs, limits, max_failures=2, skip_duplicates=True)
    assert (len(campaign.nodes), campaign.stopped_reason) == (6, "repeated_failure")


@pytest.mark.parametrize("lanes", [1, 3])
def test_a_duplicate_is_recorded_and_costs_nothing(cli, repo, lanes):
    options = {"builder": "echo same > idea", "evaluator": SCORES, "skip_duplicates": True}
    run(repo, iterations=3, lanes=lanes, **options)
    campaign = run(repo, iterations=4, resume=True, **options)
    assert ([node.duplicate_of for node in campaign.nodes], campaign.cost_used) == (
        [None, 0, 0, 0],
        2,
    )
    assert "those of node 0" in campaign.nodes[3].feedback
    assert cli("history", repo).out.count("duplicate") == 3


def test_patience_counts_whatever_does_not_beat_the_best(repo):
    two = manifest(score=2)
    scripts = [(1, SCORES), (9, ""), (1, "exit 1"), (1, two), (1, two + "true"), (9, "1"), (1, two)]
    refs, limits = [*candidates(repo, *scripts), "main"], policy(cap_per_candidate=5)
    campaign = run(repo, refs, limits, patience=3, skip_duplicates=True)
    assert (len(campaign.nodes), campaign.stopped_reason) == (7, "no_improvement")
    assert run(repo, refs, limits, patience=3, resume=True).stopped_reason == "max_iterations"


def test_an_agent_is_not_paid_for_refusal_after_refusal(cli, repo):
    write(".", {"c.yaml": {"cost": policy(cap_per_candidate=1).model_dump()}})
    args = ["run", repo, "--config=c.yaml", "--evaluator=true", "--builder=date", "--iterations"]
    assert "; --patience 5 would stop here" in cli(*args, 5).out
    done = cli(*args, 28, "--resume", "--patience=2")
    assert (done.code, "Stopped: no_improvement, at 7 candidates" in done.out) == (0, True)


def test_patience_waits_for_the_other_lane_which_may_beat_the_best(repo):
    wait = f"until grep -q Refused {repo}/.kapso/journal.jsonl; do sleep 0.01; done\n"
    refs = candidates(repo, (1, wait + SCORES), (9, ""), (9, "true"))
    campaign = run(repo, refs, policy(cap_per_candidate=5), patience=1, lanes=2)
    assert [node.stage for node in campaign.nodes] == ["done"] * 3
