import sys

import pytest

from kapso_cost import EstimatorPool, UnknownRefError, WorktreeError, estimate_in_worktree
from support import ROOT, commit, git, plan, seen, write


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


def test_a_symbolic_ref_stays_one(repo, tmp_path):
    def default_branch(context):
        return seen(name=git(context.workspace_dir, "symbolic-ref", "refs/remotes/origin/HEAD"))

    git(tmp_path, "clone", repo, "copy")
    found = estimate_in_worktree(default_branch, repo=tmp_path / "copy", ref="origin/HEAD")
    assert found.metadata == {"name": "refs/remotes/origin/main"}


def test_grafts_apply(repo):
    def length(context):
        return seen(commits=git(context.workspace_dir, "rev-list", "--count", "HEAD"))

    write(repo, {".git/info/grafts": git(repo, "rev-parse", "dear") + "\n"})
    assert estimate_in_worktree(length, repo=repo, ref="dear").metadata == {"commits": "1"}


def test_a_pool_notices_a_replaced_object(repo):
    with EstimatorPool(repo) as pool:
        assert pool.estimate(plan).amount == 2
        git(repo, "replace", "main:plan.json", "dear:plan.json")
        assert pool.estimate(plan).amount == 6


def test_a_commit_is_found_by_its_message(repo):
    git(repo, "switch", "dear")
    git(repo, "commit", "--allow-empty", "-m", "Drop the filter")
    git(repo, "switch", "main")
    assert estimate_in_worktree(plan, repo=repo, ref=":/the filter").amount == 6
    with pytest.raises(UnknownRefError):
        estimate_in_worktree(plan, repo=repo, ref=":/never said")


def test_a_pre_receive_hook_prices_what_is_being_pushed(repo, tmp_path):
    git(tmp_path, "clone", "--bare", repo, "server")
    hook = f"""\
        #!{sys.executable}
        import sys; sys.path.append({str(ROOT / "tests")!r})
        import kapso_cost, support
        estimate = kapso_cost.estimate_in_worktree(support.plan, ref=input().split()[1])
        open({str(tmp_path / "amount")!r}, "w").write(str(estimate.amount))
    """
    write(tmp_path, {"server/hooks/pre-receive": hook})
    (tmp_path / "server/hooks/pre-receive").chmod(0o755)
    commit(repo, {"plan.json": {"amount": 11}})
    git(repo, "push", tmp_path / "server", "main")
    assert (tmp_path / "amount").read_text() == "11.0"
