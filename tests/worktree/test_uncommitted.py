"""Pricing the working copy."""

import pytest

from kapso_cost import EstimatorPool, WorktreeError, estimate_in_worktree
from support import commit, files, git, plan, seen, snapshot, write


@pytest.mark.parametrize("setting", ["core.splitIndex", "feature.manyFiles", "core.fileMode"])
def test_the_tree_is_what_git_add_would_take_and_nothing_is_written(repo, scratch, setting):
    git(repo, "config", setting, "true")
    commit(repo, {".gitignore": "*.log\n", "deleted": "", "both": "old"})
    write(repo, {"both": "staged", "staged": "staged", "forced.log": "forced"})
    git(repo, "add", "--force", "both", "staged", "forced.log")
    write(repo, {"both": "edited", "deleted": None, "new/file": "new", "ignored.log": ""})
    write(repo, {".git/info/exclude": "excluded", "excluded": ""})
    before = snapshot(repo)
    found = estimate_in_worktree(files, repo=repo / "src", uncommitted=True).metadata
    assert snapshot(repo) == before
    assert not list(scratch.iterdir())
    assert found == estimate_in_worktree(files, repo=repo, ref=commit(repo, {})).metadata
    assert {"both": "edited", "new/file": "new", "forced.log": "forced"}.items() < found.items()


def test_the_parent_is_head(repo):
    def changed(context):
        between = (context.parent_ref, context.git_ref)
        return seen(paths=git(context.workspace_dir, "diff", "--name-only", *between))

    write(repo, {"new": ""})
    assert estimate_in_worktree(changed, repo=repo, uncommitted=True).metadata == {"paths": "new"}


def test_a_pool_follows_the_edits(repo):
    with EstimatorPool(repo) as pool:
        for amount in (3, 4):
            write(repo, {"plan.json": {"amount": amount}})
            assert pool.estimate(plan, uncommitted=True).amount == amount
        assert pool.estimate(plan).amount == 2


def test_it_needs_head_and_a_working_copy(repo, tmp_path):
    with pytest.raises(ValueError, match="on top of HEAD, so leave out 'dear'"):
        estimate_in_worktree(plan, repo=repo, ref="dear", uncommitted=True)
    git(tmp_path, "clone", "--bare", repo, "bare")
    with pytest.raises(WorktreeError, match="has no working copy"):
        estimate_in_worktree(plan, repo=tmp_path / "bare", uncommitted=True)
