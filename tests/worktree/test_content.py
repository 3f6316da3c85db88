"""Content that git keeps elsewhere, or encrypted, is checked out or named."""

import hashlib
import shutil

import pytest

from kapso_cost import EstimatorPool, MissingContentWarning, WorktreeError, estimate_in_worktree
from support import commit, files, git, plan, seen, snapshot, write

DIGEST = hashlib.sha256(b"content").hexdigest()
STORED = f".git/lfs/objects/{DIGEST[:2]}/{DIGEST[2:4]}/{DIGEST}"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{DIGEST}\nsize 7\n"
TRACKED = {".gitattributes": "*.bin filter=lfs -text\n"}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def status(context):
    return seen(status=git(context.workspace_dir, "status", "--porcelain"))


@needs("git-lfs")
def test_lfs_content_comes_from_this_machine_or_is_named(repo):
    git(repo, "lfs", "install", "--local")
    git(repo, "lfs", "track", "*.bin")
    commit(repo, {"here.bin": "present", "gone.bin": "absent"})
    digest = hashlib.sha256(b"absent").hexdigest()
    [stored] = repo.glob(f".git/lfs/objects/*/*/{digest}")
    stored.unlink()
    before = snapshot(repo)
    with EstimatorPool(repo) as pool:
        with pytest.warns(MissingContentWarning, match="LFS file 'gone.bin'"):
            assert pool.estimate(files).metadata["here.bin"] == "present"
        assert snapshot(repo) == before
        stored.write_text("absent")
        assert pool.estimate(files).metadata["gone.bin"] == "absent"
        assert pool.estimate(status).metadata == {"status": ""}


@pytest.mark.parametrize(
    ("pointer", "stored"),
    [
        (POINTER.replace("\n", "\r\n"), {}),
        (POINTER.replace("oid", f"ext-0-zip sha256:{'0' * 64}\noid"), {STORED: "content"}),
        (POINTER, {STORED: "cont"}),
    ],
    ids=["CRLF", "extension", "truncated"],
)
def test_an_lfs_pointer_that_cannot_be_filled_is_named(repo, pointer, stored):
    commit(repo, {**TRACKED, "data.bin": pointer.encode(), **stored})
    with pytest.warns(MissingContentWarning, match="LFS file 'data.bin'"):
        assert estimate_in_worktree(files, repo=repo).metadata["data.bin"].startswith("version")


def test_lfs_content_is_found_in_an_alternate(repo, tmp_path):
    commit(repo, {**TRACKED, "data.bin": POINTER, STORED: "content"})
    git(tmp_path, "clone", "--shared", repo, "copy")
    assert estimate_in_worktree(files, repo=tmp_path / "copy").metadata["data.bin"] == "content"


@needs("git-crypt")
def test_git_crypt_gives_plain_text_or_is_named(repo, tmp_path):
    git(repo, "crypt", "init")
    commit(repo, {".gitattributes": "plan.json filter=git-crypt\n", "plan.json": {"amount": 9}})
    assert "amount" not in git(repo, "cat-file", "blob", "main:plan.json")
    assert estimate_in_worktree(plan, repo=repo).amount == 9
    shutil.rmtree(repo / ".git/git-crypt")
    with pytest.raises(WorktreeError, match="git-crypt"):
        estimate_in_worktree(plan, repo=repo)


def test_git_annex_files_are_named(repo):
    key = f"SHA256E-s7--{DIGEST}.csv"
    (repo / "src/locked.csv").symlink_to(f"../.git/annex/objects/Xx/Yy/{key}/{key}")
    commit(repo, {"unlocked.csv": f"/annex/objects/{key}\n"})
    with pytest.warns(MissingContentWarning) as caught:
        estimate_in_worktree(plan, repo=repo)
    named = [str(warning.message).partition(" of ")[0] for warning in caught]
    assert named == [f"the git-annex file '{name}.csv'" for name in ("src/locked", "unlocked")]


def test_a_filter_that_fails_is_named(repo):
    commit(repo, {".gitattributes": "*.py filter=broken\n"})
    write(repo, {".git/config": '[filter "broken"]\nsmudge = false'})
    with pytest.warns(MissingContentWarning, match="checked out unfiltered.*filter 'false'"):
        estimate_in_worktree(plan, repo=repo)
