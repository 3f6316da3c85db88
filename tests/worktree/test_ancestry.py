import pytest

from kapso_cost import UnknownRefError
from kapso_cost.worktree.refs import Refs, merge_base
from kapso_cost.worktree.repository import Repository
from support import commit, git


def fork(folder, base, ref, **options):
    repository = Repository.open(folder)
    return merge_base(repository, Refs(repository), base, ref, **options)


def test_a_shallow_clone_is_told_what_to_fetch_and_that_is_enough(repo, tmp_path):
    left_at = git(repo, "rev-parse", "main")
    commit(repo, {"later": ""})
    git(tmp_path, "clone", "--depth=1", "--no-single-branch", repo.as_uri(), "clone")
    with pytest.raises(UnknownRefError, match="`git fetch --unshallow origin`"):
        fork(tmp_path / "clone", "main", "origin/dear")
    git(tmp_path / "clone", "fetch", "--unshallow", "origin")
    assert fork(tmp_path / "clone", "main", "origin/dear") == left_at


def test_a_shallow_clone_that_reaches_the_fork_is_enough(repo, tmp_path):
    git(repo, "merge", "--no-ff", "--no-edit", "dear")
    git(tmp_path, "clone", "--depth=2", repo.as_uri(), "clone")
    assert fork(tmp_path / "clone", "HEAD^1", "HEAD") == "HEAD^1"


def test_an_unrelated_branch_has_no_fork(repo):
    git(repo, "switch", "--orphan", "apart")
    commit(repo, {"other": ""})
    with pytest.raises(UnknownRefError, match="no history in common"):
        fork(repo, "main", "apart")


@pytest.mark.parametrize("main_moves_on", [False, True])
def test_in_the_middle_of_a_merge_the_working_copy_has_the_other_side(repo, main_moves_on):
    left_at, merged = git(repo, "rev-parse", "main"), commit(repo, {"theirs": ""})
    git(repo, "worktree", "add", linked := repo.parent / "linked", "dear")
    git(linked, "merge", "--no-commit", "main")
    if main_moves_on:
        commit(repo, {"later": ""})
    assert fork(linked, "main", "HEAD") == left_at
    assert fork(linked, "main", "HEAD", uncommitted=True) == (merged if main_moves_on else "main")
