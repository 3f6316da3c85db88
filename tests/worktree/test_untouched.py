"""The user's repository is only ever read."""

import os
import subprocess

from kapso_cost import estimate_in_worktree
from support import git, output, plan, python, seen, snapshot, without_privileges, write


def vandal():
    def estimate(context):
        tree = context.workspace_dir
        write(tree, {"plan.json": "changed", "new": "file"})
        git(tree, "stash", "--include-untracked")
        git(tree, "tag", "mine")
        git(tree, "config", "user.name", "Vandal")
        git(tree, "checkout", "dear")
        write(tree, {"plan.json": "changed again"})
        git(tree, "commit", "--all", "-m", "Mine")
        git(tree, "branch", "-D", "main")
        git(tree, "gc", "--prune=now")
        return seen()

    return estimate


def test_git_commands_in_the_worktree_change_nothing_and_run_no_hook(repo, tmp_path):
    script = f"#!/bin/sh\ntouch {tmp_path}/ran\n"
    for hook in ("post-checkout", "pre-commit", "reference-transaction", "post-index-change"):
        write(repo, {f".git/hooks/{hook}": script})
        (repo / ".git/hooks" / hook).chmod(0o755)
    git(repo, "config", "core.hooksPath", str(repo / ".git/hooks"))
    git(repo, "config", "core.fsmonitor", str(repo / ".git/hooks/pre-commit"))
    before = snapshot(repo)
    estimate_in_worktree(vandal(), repo=repo)
    assert snapshot(repo) == before
    assert not (tmp_path / "ran").exists()


def test_a_hooks_variables_reach_neither_git_nor_the_child(repo, monkeypatch):
    before = snapshot(repo)
    monkeypatch.chdir(repo)
    monkeypatch.setenv("GIT_DIR", str(repo / ".git"))
    monkeypatch.setenv("GIT_WORK_TREE", str(repo))
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo / ".git/index"))
    estimate_in_worktree(vandal(), ref="dear")
    assert snapshot(repo) == before


def test_an_estimator_kept_in_the_repository_leaves_no_bytecode(repo, monkeypatch):
    write(repo, {"costs.py": "from support import plan"})
    monkeypatch.syspath_prepend(repo)
    before = snapshot(repo)
    estimate_in_worktree("costs.plan", repo=repo, env={"PYTHONDONTWRITEBYTECODE": None})
    assert snapshot(repo) == before


def test_read_only_repositories_work_and_read_only_folders_are_removed(repo, scratch):
    code = """
        import os, sys, kapso_cost, support
        assert not os.access(sys.argv[1], os.W_OK)
        def lock_up(context):
            estimate = support.plan(context)
            support.write(context.workspace_dir, {"a/b/c": ""})
            for folder, mode in ("a/b", 0), ("a", 0o500), ("src", 0o500), (".", 0o500):
                (context.workspace_dir / folder).chmod(mode)
            return estimate
        print(kapso_cost.estimate_in_worktree(lock_up, repo=sys.argv[1]).amount)
    """
    subprocess.run(["chmod", "-R", "a-w", repo], check=True)
    assert output(python(code, repo, prefix=without_privileges())) == "2.0"
    assert not list(scratch.iterdir())


def test_removal_follows_no_link_and_copes_with_any_depth(repo, scratch):
    def litter(context):
        (context.workspace_dir / "home").symlink_to(repo)
        estimate = plan(context)
        os.chdir(context.workspace_dir)
        for _ in range(1500):
            os.mkdir("d")
            os.chdir("d")
        return estimate

    before = snapshot(repo)
    estimate_in_worktree(litter, repo=repo)
    assert snapshot(repo) == before
    assert not list(scratch.iterdir())
