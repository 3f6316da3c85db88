"""The user's repository, which we only read."""

import dataclasses
import functools
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kapso_cost.contract.errors import WorktreeError
from kapso_cost.worktree.batch import Batches
from kapso_cost.worktree.command import Git, GitFailure
from kapso_cost.worktree.config import LIST, Config, quote

LOAN_FILE = "kapso-cost-loan"

# A partial clone fetches any object that it is asked about and lacks, which is a write.
_NO_FETCH = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
_LOCATE = (
    "rev-parse",
    "--path-format=absolute",
    "--git-dir",
    "--git-common-dir",
    "--show-object-format",
    "--is-inside-work-tree",
    "--show-cdup",
)
_ORIGIN = "refs/remotes/origin/"


@dataclass(frozen=True)
class Repository:
    git_dir: Path
    common_dir: Path  # differs from `git_dir` in a linked worktree
    working_copy: Path | None
    object_format: str
    batches: Batches | None = field(default=None, compare=False)  # for many calls on one repository

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> "Repository":
        """Find the repository that holds `folder`. Raises `WorktreeError`."""
        git = git_in(folder)
        try:
            git_dir, common_dir, object_format, inside, *up = git.text(*_LOCATE).split("\n")
        except GitFailure as failure:
            raise WorktreeError(
                f"cannot open {git.cwd} as a git repository; name a folder inside one, or run "
                f"`git init` there and commit. git said: {failure}"
            ) from None
        working_copy = git.cwd.joinpath(*up).resolve() if inside == "true" else None
        return cls(_as_typed(Path(git_dir), folder), Path(common_dir), working_copy, object_format)

    @property
    def folder(self) -> Path:
        return self.working_copy or self.git_dir

    @property
    def git(self) -> Git:
        env = {**_config_variables(), **_NO_FETCH}
        if incoming := self.object_folders()[1:]:
            env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = quote(*incoming)
        return Git(self.git_dir, (f"--git-dir={self.git_dir}",), env)

    @property
    def git_without_index(self) -> Git:
        """git with no index, for commands that would read all of it and have no use for it."""
        git = self.git
        return dataclasses.replace(git, env={**git.env, "GIT_INDEX_FILE": f"{self.git_dir}/absent"})

    @property
    def git_for_refs(self) -> Git:
        """git with hooks from config switched off too, for a command that writes a ref."""
        off = [f"{key}={value}" for key, value in self.config().hooks_off()]
        options = (*self.git.options, *(word for setting in off for word in ("-c", setting)))
        return dataclasses.replace(self.git, options=options)

    @property
    def needs_own_git(self) -> bool:
        """Whether `self.git` may see settings or objects that `git_in(folder)` does not."""
        return self.git_dir != self.git_dir.resolve() or len(self.object_folders()) > 1

    @property
    def is_partial(self) -> bool:
        return any(any(r.common_dir.glob("objects/pack/*.promisor")) for r in self.with_lenders())

    @functools.cached_property
    def loan(self) -> "Loan | None":
        """Where this came from, if it is one of our own private git directories."""
        return Loan.parse(content) if (content := self.read(LOAN_FILE)) else None

    def with_lenders(self) -> Iterator["Repository"]:
        """Yield this repository, then the one it was lent from, and so on back to the user's."""
        yield self
        if self.loan:
            yield from self.loan.lender.with_lenders()

    @property
    def original(self) -> "Repository":
        """The user's own repository, even if this is one of our private git directories."""
        return self.loan.lender.original if self.loan else self

    def config(self) -> Config:
        return Config.parse(self.git(*LIST))

    def object_folders(self) -> list[Path]:
        """The folders of objects. During a `pre-receive` hook, the pushed ones are in a second."""
        objects, incoming = self.common_dir / "objects", os.environ.get("GIT_QUARANTINE_PATH")
        if incoming and Path(incoming).resolve().parent == objects.resolve():
            return [objects, Path(incoming).resolve()]
        return [objects]

    def read(self, name: str) -> bytes:
        """Read one of git's own optional files, such as `shallow`. Empty when absent."""
        try:
            return (self.common_dir / name).read_bytes()
        except FileNotFoundError:
            return b""

    def merge_heads(self) -> list[str]:
        """The commits that are being merged into HEAD. Empty outside a merge."""
        try:
            return (self.git_dir / "MERGE_HEAD").read_text().split()
        except FileNotFoundError:
            return []

    def ask(self, args: tuple[str, ...], lines: bytes, state: object) -> bytes | None:
        """Ask a git that is kept running: see `Batches`. None if there is no such answer."""
        if self.batches is None:
            return None
        return self.batches.ask(self.git_without_index, args, lines, (state, self.storage()))

    def storage(self) -> object:
        """A value that changes when a running git would miss objects that a new one finds."""
        packs = self.common_dir / "objects/pack"
        repacked = packs.exists() and packs.stat().st_mtime_ns
        return self.object_folders(), repacked, self.read("shallow"), self.read("info/grafts")

    def entry(self, commit: str, path: str) -> bytes:
        """The mode and object id of a file or folder at a commit. Empty when it has none."""
        return self.git("--literal-pathspecs", "ls-tree", "--full-tree", commit, "--", path)

    def differences(self, old: str, new: str, folder: str) -> list[str]:
        """The paths in a folder that differ between two commits."""
        diff = ("diff-tree", "-r", "-z", "--name-only", "--ignore-submodules=none")
        return self.git.text(*diff, old, new, "--", folder).split("\0")[:-1]

    def messages(self, commits: Sequence[str]) -> dict[str, str]:
        listing = "".join(f"{commit}\n" for commit in commits).encode()
        text = self.git(
            "rev-list", "--no-walk", "--stdin", "--format=%B%x00", "--encoding=UTF-8", stdin=listing
        )
        records = re.findall(r"commit (\w+)\n([^\0]*)\0", text.decode(errors="replace"))
        return {commit: message.strip() for commit, message in records}


@dataclass(frozen=True)
class Loan:
    """Which repository a private git directory was made from. Nested estimates read it."""

    lender: Repository
    paths: tuple[str, ...] | None

    @classmethod
    def parse(cls, content: bytes) -> "Loan":
        git_dir, common_dir, working_copy, object_format, paths = json.loads(content)
        working_copy = working_copy and Path(working_copy)
        lender = Repository(Path(git_dir), Path(common_dir), working_copy, object_format)
        return cls(lender, None if paths is None else tuple(paths))

    def __bytes__(self) -> bytes:
        lender = self.lender
        fields = [lender.git_dir, lender.common_dir, lender.working_copy, lender.object_format]
        return json.dumps([*fields, self.paths], default=str).encode()


def git_in(folder: str | os.PathLike[str]) -> Git:
    """git for reading whichever repository it finds from `folder`."""
    return Git(Path(os.path.realpath(folder)), env={**_config_variables(), **_NO_FETCH})


def _config_variables() -> dict[str, str]:
    """The variables that add to git's config. A private directory has their values in its file."""
    names = ("GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS")
    return {name: os.environ[name] for name in names if name in os.environ}


def _as_typed(git_dir: Path, folder: str | os.PathLike[str]) -> Path:
    """The path before symlinks are resolved, which `includeIf "gitdir:..."` also matches."""
    typed = Path(os.path.normpath(Path(os.environ.get("PWD", os.sep), folder, ".git")))
    return typed if typed.is_absolute() and Path(os.path.realpath(typed)) == git_dir else git_dir


def default_branch(folder: Path) -> str:
    """Guess the main branch: the remote's, else one with a usual name, else the current one."""
    if remote := Git(folder).text_or_empty("symbolic-ref", f"{_ORIGIN}HEAD"):
        return remote.removeprefix(_ORIGIN)
    for name in ("main", "master", "trunk"):
        if Git(folder).text_or_empty("for-each-ref", f"refs/heads/{name}", f"{_ORIGIN}{name}"):
            return name
    return Git(folder).text_or_empty("branch", "--show-current") or "main"


def is_ignored(file: Path) -> bool:
    return bool(Git(file.parent).text_or_empty("check-ignore", file.name))
