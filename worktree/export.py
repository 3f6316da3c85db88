"""Reaching other files of the repository from inside a lent worktree."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from kapso_cost.contract.errors import WorktreeError
from kapso_cost.worktree.command import Git, GitFailure


def resolve(root: Path, revision: str) -> str | None:
    """The id of the object that a revision names, or None."""
    return _answer(root, "rev-parse", "--verify", "--quiet", "--end-of-options", revision)


def export(root: Path, commit: str, paths: Iterable[Path], folder: Path) -> None:
    """Write those of `paths` that `commit` has into `folder`."""
    folder.mkdir(exist_ok=True)
    present = [str(path) for path in paths if resolve(root, f"{commit}:./{path}")]
    env = {"GIT_INDEX_FILE": f"{folder}.index", "GIT_LFS_SKIP_SMUDGE": "1"}
    git = Git(root, ("--literal-pathspecs", f"--work-tree={folder}"), env)
    try:
        if present:  # `git archive` would obey export-ignore
            git("restore", "--no-recurse-submodules", f"--source={commit}", "--", *present)
    except GitFailure as error:
        raise WorktreeError(f"git cannot check out {commit}: {error}") from None


def changed_files(root: Path, commit: str, paths: Iterable[Path]) -> list[Path]:
    """The files under `paths` in which the worktree's commit differs from `commit`."""
    options = ("--name-only", "--no-renames", "-z", commit, "HEAD", "--", *map(str, paths))
    listed = Git(root, ("--literal-pathspecs",)).text("diff", *options)
    return [root / name for name in listed.split("\0") if name]


def working_copies(root: Path) -> list[Path]:
    """The one that the caller is in, then the one that the worktree at `root` was made from."""
    here = Path(_answer(Path.cwd(), "rev-parse", "--show-toplevel") or Path.cwd())
    git_dir = Path(_answer(root, "rev-parse", "--path-format=absolute", "--git-common-dir") or root)
    alternates = git_dir / "objects/info/alternates"
    if git_dir.name != ".git" and alternates.exists():  # it borrows the repository's objects
        git_dir = Path(alternates.read_text().splitlines()[0].strip('"')).parent
    return [here, git_dir.parent]


def _answer(folder: Path, *args: str) -> str | None:
    with contextlib.suppress(GitFailure):
        return Git(folder).text(*args)
    return None
