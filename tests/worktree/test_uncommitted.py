"""Pricing the working copy."""

import pytest

from kapso_cost import EstimatorPool, WorktreeError, estimate_in_worktree, isolated
from kapso_cost.worktree.repository import Repository
from kapso_cost.worktree.uncommitted import has_changes
from support import commit, files, git, init, plan, seen, snapshot, write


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


def test_in_the_middle_of_a_merge_both_sides_are_parents(repo):
    def parents(context):
        return seen(parents=git(context.workspace_dir, "rev-parse", "HEAD^@").split())

    ours = commit(repo, {"new": ""})
    git(repo, "merge", "--no-commit", "dear")
    found = estimate_in_worktree(parents, repo=repo, uncommitted=True).metadata
    assert found == {"parents": [ours, git(repo, "rev-parse", "dear")]}


@pytest.fixture
def with_submodules(repo, tmp_path):
    """`repo` has a submodule at lib/outer, by another name, which has one at inner."""
    allowed = ("-c", "protocol.file.allow=always", "submodule")
    outer = init(tmp_path / "outer", {"edited": "old", "deleted": "", ".gitignore": "*.log"})
    git(outer, *allowed, "add", init(tmp_path / "inner", {"deep": "old"}), "inner")
    commit(outer, {})
    git(repo, *allowed, "add", "--name", "shared/sql", outer, "lib/outer")
    git(repo, *allowed, "update", "--init", "--recursive")
    commit(repo, {})
    return repo


def test_edits_in_submodules_are_taken_and_nothing_is_written(with_submodules, scratch):
    repo, outer = with_submodules, with_submodules / "lib/outer"
    git(repo, "config", "submodule.shared/sql.ignore", "all")
    write(outer, {"edited": "new", "deleted": None, "new": "new", "a.log": "", "inner/deep": "new"})
    before = snapshot(repo)
    for estimator in (files, isolated(files)):
        found = estimate_in_worktree(estimator, repo=repo, uncommitted=True).metadata
        assert {name: text for name, text in found.items() if "outer/" in name} == {
            **{f"lib/outer/{name}": "new" for name in ("edited", "new", "inner/deep")},
            "lib/outer/.gitignore": "*.log",
            "lib/outer/.gitmodules": (outer / ".gitmodules").read_text(),
        }
    assert snapshot(repo) == before
    assert not list(scratch.iterdir())


def test_a_submodule_differs_only_once_it_is_edited(with_submodules):
    def look(context):
        changed = git(context.workspace_dir, "diff", "--name-only", "HEAD^", "HEAD")
        return seen(changed=changed, deep=files(context).metadata["lib/outer/inner/deep"])

    with EstimatorPool(with_submodules) as pool:
        for text, changed in [("old", ""), ("new", "lib/outer"), ("old", "")]:
            write(with_submodules, {"lib/outer/inner/deep": text})
            assert has_changes(Repository.open(with_submodules)) == bool(changed)
            found = pool.estimate(look, uncommitted=True).metadata
            assert found == {"changed": changed, "deep": text}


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
