"""Reaching other files of the repository from inside a lent worktree."""

from pathlib import Path

from kapso_cost.contract.errors import WorktreeError
from kapso_cost.worktree.command import Git, GitFailure
from kapso_cost.worktree.pathspecs import pathspecs
from kapso_cost.worktree.repository import Repository


def resolve(root: Path, revision: str) -> str | None:
    """The id of the object that a revision names, or None."""
    return (
        Git(root).text_or_empty("rev-parse", "--verify", "--quiet", "--end-of-options", revision)
        or None
    )


def export(root: Path, commit: str, folder: Path) -> None:
    """Write `commit` into `folder`: all of it, or the `paths` that the worktree was lent with."""
    folder.mkdir()
    loan = Repository.open(root).loan
    specs = pathspecs(loan.paths) if loan and loan.paths is not None else []
    env = {"GIT_INDEX_FILE": f"{folder}.index", "GIT_LFS_SKIP_SMUDGE": "1"}
    git = Git(root, (f"--work-tree={folder}",), env)
    try:  # `git archive` would obey export-ignore
        git("read-tree", "--no-recurse-submodules", commit)
        git("checkout-index", "-z", "--stdin", stdin=git("ls-files", "-z", "--", *specs))
    except GitFailure as error:
        raise WorktreeError(f"git cannot check out {commit}: {error}") from None


def working_copies(root: Path) -> list[Path]:
    """The caller's working copy, and the one that the worktree at `root` was made from."""
    here = Path(Git(Path.cwd()).text_or_empty("rev-parse", "--show-toplevel") or Path.cwd())
    folder = git_dir(root)
    alternates = folder / "objects/info/alternates"
    if folder.name != ".git" and alternates.exists():  # it borrows the repository's objects
        folder = Path(alternates.read_text().splitlines()[0].strip('"')).parent
    return [here, folder.parent]


def git_dir(root: Path) -> Path:
    return Path(
        Git(root).text_or_empty("rev-parse", "--path-format=absolute", "--git-common-dir") or root
    )
