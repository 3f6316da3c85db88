import shutil

import pytest

from campaigns import manifest, policy, run, saved
from support import commit, git, init, snapshot, write


@pytest.fixture
def builder(tmp_path):
    """Builds the planned candidates in turn, and keeps each brief."""

    def make(*plans):
        for number, (amount, score) in enumerate(plans, 1):
            files = {"plan.json": {"amount": amount}, "run.sh": manifest(score=score)}
            write(tmp_path / str(number), {**files, f"mark{number}": ""})
        copy = f"cat > {tmp_path}/brief$KAPSO_ITERATION; cp {tmp_path}/$KAPSO_ITERATION/* ."
        claim = manifest(score=100, cost="0 credits")
        return {"builder": f"{copy}; {claim}", "iterations": len(plans)}

    return make


def marks(repo, node):
    return [
        name
        for name in git(repo, "ls-tree", "--name-only", node.branch_name).split()
        if "mark" in name
    ]


def test_each_candidate_starts_from_the_best_by_score_and_cost(repo, builder):
    write(repo, {"plan.json": "uncommitted"})
    before, refs = snapshot(repo, skip=[".git"]), git(repo, "for-each-ref")
    config = policy(cap_per_candidate=5, weight=0.1)
    campaign = run(repo, config=config, **builder((1, 0.8), (6, 1), (3, 0.9), (1, 0.85), (1, 0)))
    assert [node.parent_node_id for node in campaign.nodes] == [None, 0, 0, 0, 3]
    assert [node.score for node in campaign.nodes] == [0.8, None, 0.9, 0.85, 0]
    assert marks(repo, campaign.nodes[4]) == ["mark1", "mark4", "mark5"]
    assert campaign.cost_used == 6
    assert snapshot(repo, skip=[".git", ".kapso"]) == before
    assert set(refs.splitlines()) < set(git(repo, "for-each-ref").splitlines())
    assert git(repo, "status", "--porcelain") == "M plan.json"
    assert git(repo, "fsck", "--strict") == ""


def test_the_baseline_policy_always_starts_afresh(repo, builder, tmp_path):
    write(tmp_path, {"c.yaml": "search_strategy: {params: {parent_policy: baseline}}"})
    campaign = run(repo, config=tmp_path / "c.yaml", **builder((1, 1), (1, 2)))
    assert marks(repo, campaign.nodes[1]) == ["mark2"]
    assert "cost" not in (tmp_path / "brief1").read_text()


def test_the_brief_has_the_goal_the_history_and_the_instruction(repo, builder, tmp_path):
    config = policy(cap_per_candidate=5, campaign_budget=20)
    run(repo, config=config, goal="Be quick", **builder((2, 1), (6, 1), (1, 1)))
    brief = (tmp_path / "brief3").read_text()
    assert brief.count("Campaign budget used: 2.0 / 20.0 credits") == 1
    for part in ("Be quick", "## Experiment 0 (score=1.0)", "Look for a design that costs less"):
        assert part in brief
    assert "Build without running" in brief


def test_a_failed_build_is_kept_but_neither_estimated_nor_run(repo):
    script = "echo half > work; echo 'out of tokens' >&2; exit 4"
    campaign = run(repo, builder=script, iterations=2)
    node = campaign.nodes[1]
    assert (node.had_error, node.evaluation_valid, node.cost) == (True, False, None)
    assert "exited 4" in node.feedback
    assert "out of tokens" in node.feedback
    assert git(repo, "show", f"{node.branch_name}:work") == "half"
    assert saved(repo, "status.json")["recent"][-1].endswith("score=None; cost: not estimated")


def test_a_builders_own_git_work_stays_its_own(repo):
    script = "touch a; git add a; git commit -qm A; git branch -f dear; git tag t; touch b"
    dear = git(repo, "rev-parse", "dear")
    [node] = run(repo, builder=script, iterations=1, evaluator="test -e a -a -e b").nodes
    assert node.returncode == 0
    assert (git(repo, "rev-parse", "dear"), git(repo, "tag")) == (dear, "")


def test_what_git_cannot_commit_is_a_failed_build(repo):
    [node] = run(repo, builder="mkdir .GIT; touch .GIT/a", iterations=1).nodes
    assert "cannot be committed" in node.feedback


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_a_build_keeps_submodules_and_stores_its_large_files(repo, tmp_path):
    library = init(tmp_path / "library", {"rate.txt": "3"})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", library, "vendor")
    git(repo, "lfs", "install", "--local")
    commit(repo, {".gitattributes": "*.bin filter=lfs -text", "old.bin": "old"})
    evaluator = "cat old.bin new.bin vendor/rate.txt"
    [node] = run(repo, builder="printf new > new.bin", iterations=1, evaluator=evaluator).nodes
    assert node.evaluation_output == "oldnew3"
    assert git(repo, "diff", "--name-only", "main", node.branch_name) == "new.bin"
    assert "oid sha256" in git(repo, "show", f"{node.branch_name}:new.bin")


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none"])
def test_a_build_works_in_an_incomplete_clone(repo, tmp_path, option):
    commit(repo, {"run.sh": manifest(score=1)})
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--no-checkout", option, repo.as_uri(), "clone")
    campaign = run(tmp_path / "clone", builder="echo more >> notes", iterations=2)
    assert [node.score for node in campaign.nodes] == [1, 1]
    assert git(tmp_path / "clone", "show", f"{campaign.nodes[1].branch_name}:notes") == "more\nmore"
