"""Putting ignored files of the user's working copy, such as a data set, in a worktree."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from kapso_cost.campaign.steps.harvest import is_inside
from kapso_cost.campaign.store.files import FOLDER
from kapso_cost.contract.errors import ConfigError
from kapso_cost.worktree.command import Git
from kapso_cost.worktree.repository import Repository
from kapso_cost.worktree.scratch import remove

_MISSING = re.compile(r"no such|not found|not exist|can(not|'t) (open|find|access)", re.IGNORECASE)


class Links:
    def __init__(self, repository: Repository, wanted: Sequence[str | os.PathLike[str]]) -> None:
        """Raises `ConfigError` for a path that is absent, or that git does not ignore."""
        self._working_copy = repository.folder
        if wanted and repository.working_copy is None:
            raise ConfigError(f"{repository.folder} has no working copy, so nothing can be linked")
        self.paths = sorted({path for given in wanted for path in self._ignored_at(given)})

    @contextlib.contextmanager
    def placed_in(self, root: Path) -> Iterator[None]:
        """Create the symlinks in a worktree until the block ends. Existing files are left alone."""
        placed = []
        for path in self.paths:
            if is_inside(root, os.path.dirname(path)) and not os.path.lexists(root / path):
                with contextlib.suppress(FileExistsError, NotADirectoryError):
                    (root / path).parent.mkdir(parents=True, exist_ok=True)
                    (root / path).symlink_to(self._working_copy / path)
                    placed.append(path)
        yield
        for path in placed:
            if is_inside(root, os.path.dirname(path)):
                with contextlib.suppress(OSError):
                    remove(root / path)

    def missed_by(self, output: str) -> str | None:
        """An ignored path of the working copy that a failed command says it could not find."""
        lines = " ".join(filter(_MISSING.search, output.splitlines()))
        for word in re.findall(r"[\w./-]*\w", lines):
            parts = Path(word).parts
            # An absolute path starts with the worktree's folder, so try each of its suffixes.
            tails = range(1, len(parts)) if os.path.isabs(word) else [0]
            for path in (os.path.join(*parts[start:]) for start in tails):
                is_linked = any(Path(path).is_relative_to(linked) for linked in self.paths)
                if (
                    not is_linked
                    and os.path.lexists(self._working_copy / path)
                    and self._is_ignored(path)
                ):
                    return path
        return None

    def _ignored_at(self, given: str | os.PathLike[str]) -> list[str]:
        """The path itself, or else what is ignored in a folder that also has tracked files."""
        path = os.path.relpath(self._working_copy / given, self._working_copy)
        start = f"cannot link {given}"
        if path.split(os.sep)[0] in (os.curdir, os.pardir, ".git", FOLDER):
            raise ConfigError(
                f"{start}: name one of your own files or folders in {self._working_copy}"
            )
        if not os.path.exists(self._working_copy / path):
            raise ConfigError(f"{start}: {self._working_copy / path} does not exist")
        if self._is_ignored(path):
            return [path]
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        git = Git(self._working_copy)
        if found := git.text_or_empty("--literal-pathspecs", *listing, "--", path):
            return [name.removesuffix("/") for name in found.split("\0")[:-1]]
        raise ConfigError(f"{start}: git does not ignore it; commit it, or add it to .gitignore")

    def _is_ignored(self, path: str) -> bool:
        return bool(Git(self._working_copy).text_or_empty("check-ignore", f"./{path}"))
