"""The user's repository, which we only read."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kapso_cost.contract.errors import WorktreeError
from kapso_cost.worktree.command import Git, GitFailure

# A partial clone fetches any object that it is asked about and lacks, which is a write.
_NO_FETCH = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}


@dataclass(frozen=True)
class Repository:
    git_dir: Path
    common_dir: Path  # differs from `git_dir` in a linked worktree
    working_copy: Path | None
    object_format: str

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> "Repository":
        """The repository that holds `folder`."""
        start = Path(os.path.realpath(folder))
        try:
            git_dir, common_dir, object_format, inside, *up = (
                Git(start)
                .text(
                    "rev-parse",
                    "--path-format=absolute",
                    "--git-dir",
                    "--git-common-dir",
                    "--show-object-format",
                    "--is-inside-work-tree",
                    "--show-cdup",
                )
                .split("\n")
            )
        except GitFailure as failure:
            raise WorktreeError(
                f"cannot open {start} as a git repository; name a folder inside one, or run "
                f"`git init` there and commit. git said: {failure}"
            ) from None
        working_copy = start.joinpath(*up).resolve() if inside == "true" else None
        return cls(Path(git_dir), Path(common_dir), working_copy, object_format)

    @property
    def folder(self) -> Path:
        return self.working_copy or self.git_dir

    @property
    def git(self) -> Git:
        return Git(self.git_dir, ("--git-dir=.",), _NO_FETCH)

    @property
    def is_partial(self) -> bool:
        return any((self.common_dir / "objects/pack").glob("*.promisor"))

    def read(self, name: str) -> bytes:
        """One of git's own optional files, such as `shallow`. Empty when absent."""
        try:
            return (self.common_dir / name).read_bytes()
        except FileNotFoundError:
            return b""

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
