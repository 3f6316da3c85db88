"""What `Dbt` needs from git: the files that built the warehouse, and the caller's own."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path


def _git(folder: Path, *args: str, **env: str) -> str | None:
    inherited = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")}
    done = subprocess.run(
        ["git", "--literal-pathspecs", "-c", "core.hooksPath=/dev/null", *args],
        cwd=folder,
        env=inherited | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    return None if done.returncode else os.fsdecode(done.stdout).strip()


def _resolve(root: Path, revision: str) -> str | None:
    return _git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", revision)


def find_commit(root: Path, ref: str) -> str:
    for name in (ref, f"origin/{ref}"):
        if commit := _resolve(root, f"{name}^{{commit}}"):
            return commit
    raise ValueError(
        f"built_from is {ref!r}, but neither that nor origin/{ref} names a commit; "
        "fetch it, or name the ref that built the warehouse"
    )


def export(root: Path, commit: str, paths: Iterable[Path], folder: Path) -> None:
    """Write those of `paths` that `commit` has into `folder`."""
    folder.mkdir(exist_ok=True)
    present = [str(path) for path in paths if _resolve(root, f"{commit}:./{path}")]
    # `git archive` would obey export-ignore.
    restore = (f"--work-tree={folder}", "restore", "--no-recurse-submodules", f"--source={commit}")
    env = {"GIT_INDEX_FILE": f"{folder}.index", "GIT_LFS_SKIP_SMUDGE": "1"}
    if present and _git(root, *restore, "--", *present, **env) is None:
        raise ValueError(f"git cannot check out {commit}, which built the warehouse")


def working_copies(root: Path) -> list[Path]:
    """The one that the caller is in, then the one that the worktree at `root` was made from."""
    here = Path(_git(Path.cwd(), "rev-parse", "--show-toplevel") or Path.cwd())
    git_dir = Path(_git(root, "rev-parse", "--path-format=absolute", "--git-common-dir") or root)
    alternates = git_dir / "objects/info/alternates"
    if git_dir.name != ".git" and alternates.exists():  # it borrows the repository's objects
        git_dir = Path(alternates.read_text().splitlines()[0].strip('"')).parent
    return [here, git_dir.parent]
