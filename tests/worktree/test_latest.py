"""A pool skips git's lists of refs and settings only while they cannot have changed."""

import subprocess

import pytest

from kapso_cost.worktree.latest import LatestRefs
from kapso_cost.worktree.refs import Refs
from kapso_cost.worktree.repository import Repository
from support import git

SETTING = r"printf '[a]\nb = 1\n' >>"


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", str(tmp_path / "system"))


def lists(refs):
    state = refs.pin("HEAD").state
    return state.config, state.ref_files


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize(
    ("before", "change"),
    [
        ("", "git branch new/one"),
        ("", "git update-ref refs/heads/dear main"),
        ("", "git update-ref refs/bisect/bad main"),
        ("", "git symbolic-ref refs/heads/dear refs/heads/main"),
        ("git pack-refs --all", "git update-ref -d refs/heads/dear"),
        ("git pack-refs --all", "git update-ref refs/heads/dear main; git pack-refs --all"),
        ("seq -f 'create refs/tags/%g main' 300 | git update-ref --stdin", "git tag -f 150 dear"),
        ("", "git config a.b 1"),
        ("git config extensions.worktreeConfig true", "git config --worktree a.b 1"),
        ("", f"{SETTING} ~/.gitconfig"),
        ("", f"mkdir -p ~/.config/git; {SETTING} ~/.config/git/config"),
        ("", f"{SETTING} ~/system"),
        ("git config include.path ~/more", f"{SETTING} ~/more"),
        (f"{SETTING} ~/more; git config includeIf.onbranch:x.path ~/more", "git switch -qc x"),
    ],
)
def test_every_change_is_noticed(repo, tmp_path, before, change):
    git(repo, "worktree", "add", "--detach", linked := tmp_path / "linked")
    subprocess.run(before, shell=True, cwd=linked, check=True)
    latest = LatestRefs(repository := Repository.open(linked))
    old = lists(latest())
    subprocess.run(change, shell=True, cwd=linked, check=True)
    assert lists(latest()) == lists(Refs(repository)) != old


def test_git_is_asked_again_only_after_a_change(repo, monkeypatch):
    latest = LatestRefs(Repository.open(repo))
    assert latest() is latest()
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'a.b=1'")
    assert latest().config.get("a.b") == "1"
