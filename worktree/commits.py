"""The only writes to the user's repository: a campaign's commits and branches."""

import contextlib
import dataclasses
import functools
import os
import shutil
import threading
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from kapso_cost.worktree import lfs
from kapso_cost.worktree.command import IDENTITY, Git, GitFailure
from kapso_cost.worktree.config import quote
from kapso_cost.worktree.refs import LOOK_UP, Refs
from kapso_cost.worktree.repository import Repository
from kapso_cost.worktree.trees import Worktree

_FEW = 100  # as many questions as surely fit in a pipe


@dataclasses.dataclass(frozen=True)
class Branch:
    commit: str
    subject: str
    is_checked_out: bool  # in any worktree, even in the middle of a rebase or a bisection


class Commits:
    """Makes a campaign's commits and branches. Thread-safe.

    `refs` are as they were at the start, with the branches made since.
    """

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self.refs = Refs(repository)
        self._lock = threading.Lock()

    def trees(self, commits: Iterable[str]) -> dict[str, str]:
        """The tree of each commit that the repository still has."""
        wanted = list(commits)
        trees = self._objects([f"{commit}^{{tree}}" for commit in wanted])
        return {commit: tree for commit, tree in zip(wanted, trees, strict=True) if tree}

    def differences(self, old: str, new: str, folder: str) -> list[str]:
        """The paths in a folder that differ between two commits. Quick when none does."""
        before, after = self._objects([f"{old}:{folder}", f"{new}:{folder}"])
        return [] if before == after else self.repository.differences(old, new, folder)

    def draft(self, worktree: Worktree, parent: str) -> "Draft":
        """Begin a commit of a worktree. Call it before anything there is changed."""
        return Draft(self, worktree, parent, self._options)

    def create_branch(self, name: str, commit: str) -> None:
        """Create a branch at a commit. Fails if the branch exists."""
        self._git_for_refs("update-ref", f"refs/heads/{name}", commit, "")
        with self._lock:
            self.refs = self.refs.with_branch(name, commit)

    def branches(self, prefix: str) -> dict[str, Branch]:
        """The branches under `prefix`/, as they are now, by name."""
        fields = "%(refname:lstrip=2)%00%(objectname)%00%(subject)%00%(worktreepath)%00"
        listing = self.repository.git.text(
            "for-each-ref", f"--format={fields}", f"refs/heads/{prefix}/"
        )
        common = self.repository.common_dir
        busy = {
            os.fsdecode(file.read_bytes()).strip().removeprefix("refs/heads/")
            for git_dir in (common, *common.glob("worktrees/*"))
            for pattern in ("rebase-*/head-name", "BISECT_START")
            for file in git_dir.glob(pattern)
        }
        records = (line.split("\0") for line in f"{listing}\n".split("\0\n")[:-1])
        return {
            name: Branch(commit, subject, bool(worktree) or name in busy)
            for name, commit, subject, worktree in records
        }

    def delete_branches(self, commits: Mapping[str, str]) -> None:
        """Delete all of these branches or none. Fails if one has left the commit given for it."""
        lines = "".join(f"delete refs/heads/{name} {commit}\n" for name, commit in commits.items())
        self._git_for_refs("update-ref", "--no-deref", "--stdin", stdin=os.fsencode(lines))

    def _objects(self, names: list[str]) -> list[str | None]:
        """Look up object ids. Names must be based on ids, since a long-running git caches refs."""
        questions = "".join(f"{name}\n" for name in names).encode()
        answers = self.repository.ask(LOOK_UP, questions, None) if len(names) <= _FEW else None
        answers = self.repository.git(*LOOK_UP, stdin=questions) if answers is None else answers
        return [None if b" " in answer else answer.decode() for answer in answers.splitlines()]

    @functools.cached_property
    def _git_for_refs(self) -> Git:
        return self.repository.git_for_refs

    @functools.cached_property
    def _options(self) -> tuple[str, ...]:
        return (*IDENTITY, "-c", f"lfs.storage={lfs.store(self.repository)}")


class Draft:
    """The commit that a worktree's files will become.

    It has an index of its own, so a lock or a flag that a builder leaves on the
    worktree's index does not count. git writes its objects straight to the repository.
    """

    def __init__(
        self, commits: Commits, worktree: Worktree, parent: str, options: tuple[str, ...]
    ) -> None:
        self._commits, self._worktree, self._parent = commits, worktree, parent
        index = worktree.git_dir / "draft-index"
        shutil.copy2(worktree.git_dir / "index", index)  # git trusts no entry as new as the index
        self._index = self._index_stamp()
        self._git = dataclasses.replace(
            worktree.git,
            options=(*worktree.git.options, *options),
            env={**worktree.git.env, "GIT_INDEX_FILE": str(index)},
        )

    def tracked(self) -> list[str]:
        return _listed(self._git, "--cached")

    def submodules(self) -> list[str]:
        if not (self._worktree.path / ".gitmodules").exists():
            return []
        entries = (entry.split("\t", 1) for entry in _listed(self._git, "--stage"))
        return [path for details, path in entries if details.startswith("160000")]

    def changes(self) -> set[str]:
        """The paths that are new, changed or gone. A nested repository's ends in a slash."""
        listed = _listed(self._git, "--modified", "--others", "--exclude-standard")
        return {*listed, *self._ignore_exceptions[0]}

    def side_branches(self) -> list[str]:
        """The builder's branches and stash, if they have new commits that HEAD lacks."""
        if os.listdir(self._worktree.git_dir / "objects") == ["info"]:
            return []
        tips = self._tips("refs/heads", "refs/stash")
        old = self._commits.trees(tips.values())
        new = [name for name, commit in tips.items() if commit not in old]
        return list(self._tips("--no-merged=HEAD", *new)) if new else []

    def bundle(self, refs: Collection[str], file: Path) -> None:
        self._git("bundle", "create", str(file), *refs, f"^{self._parent}")

    def commit(self, message: str, unchanged: Collection[str] = ()) -> tuple[str, str]:
        """Commit the files, and return the commit and its tree.

        Paths in `unchanged` stay as they are in the parent.
        """
        git, (forced, untracked) = self._writing_to_repository(), self._ignore_exceptions
        steps = {
            ("--skip-worktree",): unchanged and set(unchanged) & set(self.tracked()),
            ("--add", "--replace"): [path for path in forced if self._is_file(path)],
            ("--force-remove",): untracked,
        }
        for flags, paths in steps.items():
            if paths:
                listing = os.fsencode("".join(f"{path}\0" for path in paths))
                git("update-index", *flags, "-z", "--stdin", stdin=listing)
        git("add", "--all")
        tree = git.text("write-tree", "--missing-ok")  # or a partial clone would fetch each blob
        making = ("commit-tree", "--no-gpg-sign", "-p", self._parent, "-m", message, tree)
        return git.text(*making), tree

    @functools.cached_property
    def _ignore_exceptions(self) -> tuple[set[str], set[str]]:
        """The ignored files that the builder has added by force, and those it has untracked."""
        with contextlib.suppress(GitFailure, OSError):  # the builder may have broken it
            if self._index_stamp() != self._index:
                ignored = ("--cached", "--ignored", "--exclude-standard")
                theirs, ours = (
                    {*_listed(git, *ignored)} for git in (self._worktree.git, self._git)
                )
                return theirs - ours, ours - theirs
        return set(), set()

    def _writing_to_repository(self) -> Git:
        repository, git_dir = self._commits.repository, self._worktree.git_dir
        env = {**self._git.env, "GIT_OBJECT_DIRECTORY": str(repository.common_dir / "objects")}
        if repository.is_partial:  # reuse the objects that the checkout fetched
            (git_dir / "fetched").mkdir()
            (git_dir / "fetched/pack").symlink_to(git_dir / "objects/pack")
            env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = quote(git_dir / "fetched")
        return dataclasses.replace(self._git, env=env)

    def _tips(self, *filters: str) -> dict[str, str]:
        words = self._git("for-each-ref", "--format=%(refname) %(objectname)", *filters).split()
        return dict(zip(map(os.fsdecode, words[::2]), map(os.fsdecode, words[1::2]), strict=True))

    def _is_file(self, path: str) -> bool:
        return (self._worktree.path / path).is_file() or (self._worktree.path / path).is_symlink()

    def _index_stamp(self) -> tuple[int, int]:
        found = (self._worktree.git_dir / "index").stat()
        return found.st_ino, found.st_mtime_ns


def _listed(git: Git, *flags: str) -> list[str]:
    return git.text("ls-files", "-z", *flags).split("\0")[:-1]
