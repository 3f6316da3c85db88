import pytest

from campaigns import candidates, manifest, policy, run, store_four
from kapso_cost import EstimatorError
from kapso_cost.campaign import read_campaign
from support import git, snapshot

SCORE = 'echo KAPSO_EVAL_MANIFEST "{\\"score\\": $KAPSO_ITERATION}"'
OPTIONS = {
    "builder": "echo $KAPSO_ITERATION > n",
    "evaluator": f"touch $KAPSO_ARTIFACTS_DIR/a; {SCORE}",
}


def left(repo):
    """The numbers of the campaign's branches, and of the nodes that have files."""
    branches = git(repo, "branch", "--list", "--format=%(refname)", "exp-*").split()
    files = {int(path.name.partition(".")[0]) for path in repo.glob(".kapso/exp-*/*")}
    return [int(name.rpartition("/")[2]) for name in branches], sorted(files)


def test_it_lists_the_losers_deletes_them_when_told_and_a_resume_works(cli, repo):
    campaign = run(repo, ["dear"], iterations=4, **OPTIONS)
    listed = cli("clean", repo).out
    assert (f"{campaign.nodes[1].branch_name} (at " in listed, "2.artifacts" in listed) == (
        True,
        True,
    )
    assert left(repo) == ([1, 2, 3], [0, 1, 2, 3])
    cli("clean", repo, "--yes", "--keep", 2)
    assert left(repo) == ([2, 3], [0, 2, 3])
    cli("clean", repo, "--yes")
    assert (left(repo), read_campaign(repo)) == (([3], [0, 3]), campaign)
    assert cli("clean", repo, "--yes").out == "Nothing to delete.\n"
    git(repo, "gc", "--prune=now")
    resumed = run(repo, ["dear"], iterations=5, resume=True, **OPTIONS)
    assert (resumed.best.parent_node_id, resumed.cost_used, left(repo)[0]) == (3, 30, [3, 4])


def test_it_keeps_what_the_user_has_moved_checked_out_or_named(cli, repo, tmp_path):
    names = [node.branch_name for node in run(repo, iterations=5, **OPTIONS).nodes]
    git(repo, "branch", "--force", names[0], "dear")
    git(repo, "worktree", "add", tmp_path / "other", names[1])
    run(repo, [names[2]], resume=True, evaluator=OPTIONS["evaluator"])
    shown = cli("clean", repo, "--yes").out
    assert (left(repo), shown.count("Keeping")) == (([0, 1, 2, 4], [0, 1, 2, 4]), 3)


def test_it_keeps_a_branch_that_a_kept_or_unfinished_node_has(cli, repo):
    options = {"builder": "test $KAPSO_ITERATION = 1 || rm plan.json", "evaluator": SCORE}
    run(repo, config=policy(cap_per_candidate=1), iterations=1, **options)
    with pytest.raises(EstimatorError):
        run(repo, iterations=3, resume=True, raise_limits=True, **options)
    assert cli("clean", repo, "--yes").out == "Nothing to delete.\n"
    assert left(repo) == ([0, 2], [0, 1, 2])


def test_a_deleted_candidate_that_gets_another_turn_gets_its_branch_back(cli, repo):
    options = {"builder": "git checkout dear plan.json", "iterations": 2, "evaluator": SCORE}
    run(repo, ["main"], policy(cap_per_candidate=5), **options)
    cli("clean", repo, "--yes")
    assert left(repo)[0] == []
    best = run(repo, resume=True, raise_limits=True, **options).best
    assert (best.node_id, git(repo, "rev-parse", best.branch_name)) == (2, best.commit)


def test_with_no_best_it_deletes_nothing(cli, repo):
    run(repo, builder="true", iterations=1, evaluator="false")
    assert "nothing is deleted" in cli("clean", repo, "--yes").out
    assert left(repo) == ([0], [0])


def test_it_refuses_a_live_campaign_and_kapsos(cli, repo, tmp_path):
    seen = []
    refs = candidates(repo, (1, manifest(score=1)))
    run(
        repo,
        refs,
        on_line=lambda line: "scored" in line and seen.append(cli("clean", repo, "--yes")),
    )
    assert [(done.code, "is being run by" in done.err) for done in seen] == [(2, True)]
    before = snapshot(store_four(tmp_path / "theirs"))
    assert "a campaign that Kapso ran" in cli("clean", "theirs", "--yes").err
    assert snapshot(tmp_path / "theirs") == before


def test_if_the_best_is_gone_it_keeps_its_files_and_the_next_best(cli, repo):
    git(repo, "branch", "--delete", "--force", run(repo, iterations=3, **OPTIONS).best.branch_name)
    git(repo, "gc", "--prune=now")
    cli("clean", repo, "--yes")
    assert left(repo) == ([1], [1, 2])
    assert any(repo.glob(".kapso/exp-*/2.artifacts/a"))
