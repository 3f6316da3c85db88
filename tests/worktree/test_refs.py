import pytest

from kapso_cost import UnknownRefError, WorktreeError, estimate_in_worktree
from support import commit, git, plan, seen


@pytest.mark.parametrize(
    ("ref", "parent_ref", "parent"),
    [
        ("dear", "HEAD", "HEAD"),
        ("HEAD~1", "HEAD", "HEAD"),
        ("HEAD", "HEAD~1", "HEAD~1"),
        ("@{-1}", "main@{1}", "main@{1}"),
        ("v1", "refs/heads/dear", "dear"),
        ("dear", None, "dear~1"),
        ("HEAD~1", None, "HEAD~1"),  # a root commit is its own parent
    ],
)
def test_both_refs_name_the_same_commits_inside_the_worktree(repo, ref, parent_ref, parent):
    def resolve(folder, *names):
        return [git(folder, "rev-parse", f"{name}^{{commit}}") for name in names]

    def estimate(context):
        return seen(ids=resolve(context.workspace_dir, "HEAD", context.git_ref, context.parent_ref))

    commit(repo, {"later": ""})
    git(repo, "tag", "-a", "v1", "-m", "Annotated")
    result = estimate_in_worktree(estimate, repo=repo, ref=ref, parent_ref=parent_ref)
    assert result.metadata["ids"] == resolve(repo, ref, ref, parent)


@pytest.mark.parametrize(
    ("ref", "remedy"),
    [
        ("daer", "did you mean 'dear'"),
        ("unheard-of", "git branch --all"),
        ("--output=x", "write 'refs/heads/--output=x'"),
        ("main\ndear", "names no commit"),
        ("", "names no commit"),
        ("main:plan.json", "names no commit"),
        ("main@{upstream}", "no upstream"),
    ],
)
def test_a_bad_ref_gets_the_remedy(repo, ref, remedy):
    with pytest.raises(UnknownRefError, match=remedy):
        estimate_in_worktree(plan, repo=repo, ref=ref)
    with pytest.raises(UnknownRefError):
        estimate_in_worktree(plan, repo=repo, parent_ref=ref)


def test_a_tag_and_a_branch_may_share_a_name_only_with_their_commit(repo):
    git(repo, "tag", "-a", "-m", "Same", "dear", "refs/heads/dear")
    assert estimate_in_worktree(plan, repo=repo, ref="dear").amount == 6
    git(repo, "tag", "-f", "dear", "main")
    with pytest.raises(UnknownRefError, match="write 'refs/tags/dear' or 'refs/heads/dear'"):
        estimate_in_worktree(plan, repo=repo, ref="dear")
    assert estimate_in_worktree(plan, repo=repo, ref="refs/heads/dear").amount == 6


def test_no_repository_and_an_empty_one_get_the_remedy(tmp_path):
    for folder in (tmp_path, tmp_path / "absent"):
        with pytest.raises(WorktreeError, match="git init"):
            estimate_in_worktree(plan, repo=folder)
    git(tmp_path, "init")
    with pytest.raises(UnknownRefError, match="no commits yet"):
        estimate_in_worktree(plan, repo=tmp_path)
