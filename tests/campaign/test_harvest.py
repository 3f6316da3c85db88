"""What coding agents leave behind: it is committed, or it is kept and named."""

import os

import pytest

from campaigns import built
from kapso_cost.campaign.steps.harvest import over_the_limit
from support import commit, git, init

SCRIPTS = {
    "a stale lock": ("touch a $(git rev-parse --git-dir)/index.lock", "A a"),
    "git init": ("git init -q in; git init -q in/most; touch in/a in/most/b", "A in/a A in/most/b"),
    "git clone": ("git clone -q $LIBRARY lib; git add -A 2> /dev/null", "A lib/rate.txt"),
    "a new .git": ("rm .git; git init -q; touch a", "A a"),
    "a hidden edit": (
        "git update-index --skip-worktree plan.json; echo >> plan.json",
        "M plan.json",
    ),
    "a branch that it stays on": (
        "git switch -qc work; touch a; git add a; git commit -qm A",
        "A a",
    ),
    "an ignored file, by force": ("touch a.log b.log; git add -f a.log", "A a.log"),
    "a file that it untracks": ("git rm -q --cached old.log", "D old.log"),
    "a link for a folder": ("rm -r src; ln -s /usr src", "A src D src/job.py"),
    "bytecode": (
        "mkdir -p kapso_evaluation/__pycache__; touch a kapso_evaluation/__pycache__/e.pyc",
        "A a",
    ),
}


def changes(repo, node):
    return " ".join(git(repo, "diff", "--name-status", "--no-renames", "main", node.commit).split())


def kept(repo):
    [folder] = repo.glob(".kapso/*/0.uncommitted")
    return folder


@pytest.mark.parametrize(("script", "expected"), SCRIPTS.values(), ids=SCRIPTS)
def test_its_files_are_committed_all_the_same(repo, tmp_path, monkeypatch, script, expected):
    commit(repo, {"old.log": ""})
    commit(repo, {".gitignore": "*.log"})
    if "LIBRARY" in script:
        monkeypatch.setenv("LIBRARY", str(init(tmp_path / "library", {"rate.txt": "3"})))
    node = built(repo, script)
    assert (changes(repo, node), node.evaluation_valid) == (expected, True)
    assert "Not committed" not in node.feedback
    assert git(repo, "fsck", "--strict") == ""


def test_work_on_a_side_branch_or_in_the_stash_is_named_and_kept(repo):
    side = "git switch -qc work; echo idea > a; git add a; git commit -qm A; git switch -qd main"
    node = built(repo, f"{side}; echo more >> plan.json; git stash -q")
    assert f"stash: work, stash. It is kept in {kept(repo)}/branches.bundle." in node.feedback
    git(repo, "fetch", kept(repo) / "branches.bundle", "work:saved")
    assert git(repo, "show", "saved:a") == "idea"


def test_an_edit_in_a_submodule_is_named_and_kept(repo, tmp_path):
    library = init(tmp_path / "library", {"rate.txt": "3", "other.txt": ""})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", library, "vendor")
    commit(repo, {})
    node = built(repo, "printf 40 > vendor/rate.txt; touch a", "cat vendor/rate.txt")
    assert (changes(repo, node), node.evaluation_output) == ("A a", "3")
    assert "in a submodule: vendor/rate.txt. It is kept" in node.feedback
    assert (kept(repo) / "vendor/rate.txt").read_text() == "40"


def test_what_is_too_large_stays_out_of_the_repository(repo):
    venv = "mkdir -p env/bin; touch env/pyvenv.cfg env/bin/python"
    large = "truncate -s 120M model.bin; truncate -s 60M src/job.py"
    node = built(repo, f"{venv}; {large}; touch a")
    assert (changes(repo, node), node.evaluation_valid) == ("A a", True)
    assert "virtual environment: env." in node.feedback
    assert "at most 50 MiB (--max-commit-size): model.bin, src/job.py." in node.feedback
    assert os.path.getsize(kept(repo) / "model.bin") == 120 * 2**20
    assert (kept(repo) / "env/bin/python").exists()
    assert git(repo, "fsck", "--unreachable") == ""


@pytest.mark.parametrize(("limit", "expected"), [(99, ""), (100, "A a"), (None, "A a")])
def test_the_limit_can_be_raised(repo, limit, expected):
    assert changes(repo, built(repo, "truncate -s 100 a", max_commit_size=limit)) == expected


def test_a_folder_of_small_files_goes_whole_and_a_large_file_alone():
    modules = {f"web/node_modules/m{number}/index.js": 10 for number in range(200)}
    sizes = {**modules, "web/app.js": 10, "new/code.py": 10, "new/a.bin": 700, "new/b.bin": 600}
    assert over_the_limit(sizes, ["web/app.js"], 1000) == ["web/node_modules", "new/a.bin"]
