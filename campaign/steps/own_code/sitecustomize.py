"""Redirects an evaluator's imports from the user's working copy to the candidate's worktree.

An editable install can be a path entry or any kind of import hook, so this checks the file that an
import resolves to. It must run on Python 3.7, without kapso-cost installed.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False  # importing `typing` would slow every start
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType


class Redirect:
    def __init__(self, working_copy: str, worktree: str) -> None:
        self._working_copy, self._worktree = (
            os.path.join(working_copy, ""),
            os.path.join(worktree, ""),
        )
        self._seen: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        self._mirror_sys_path()
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or not spec.has_location or not spec.origin:
            return spec
        mirror = self._in_worktree(spec.origin)
        if mirror and os.path.exists(mirror):
            return importlib.util.spec_from_file_location(name, mirror)
        if mirror and _is_tracked(spec.origin):
            raise ModuleNotFoundError(f"No module named {name!r} in this candidate", name=name)
        return spec

    def _mirror_sys_path(self) -> None:
        """Mirror each new `sys.path` entry in the worktree, where a candidate may add modules."""
        for entry in [entry for entry in sys.path if entry not in self._seen]:
            self._seen.add(entry)
            mirror = self._in_worktree(entry)
            if mirror and mirror not in sys.path:
                sys.path.insert(sys.path.index(entry), mirror)

    def _in_worktree(self, path: str) -> str | None:
        """Map a path in the working copy to the worktree. None for an installed package."""
        real = os.path.join(os.path.realpath(path), "")
        is_installed = "-packages" + os.sep in real or real.startswith(sys.base_prefix + "/lib")
        if (
            is_installed
            or real.startswith(self._worktree)
            or not real.startswith(self._working_copy)
        ):
            return None
        mirror = os.path.normpath(self._worktree + real[len(self._working_copy) :])
        return (
            None if os.path.realpath(mirror) == os.path.normpath(real) else mirror
        )  # it is linked


def _is_tracked(file: str) -> bool:
    import subprocess

    folder, name = os.path.split(file)
    command = ["git", "-C", folder, "--literal-pathspecs", "ls-files", "--error-unmatch", name]
    return subprocess.run(command, capture_output=True).returncode == 0


def _run_original_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    spec = PathFinder.find_spec(__name__, sys.path)
    if spec and spec.loader:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if "KAPSO_CHECKOUT" in os.environ and "KAPSO_WORKTREE" in os.environ:
        sys.meta_path.insert(
            0, Redirect(os.environ["KAPSO_CHECKOUT"], os.environ["KAPSO_WORKTREE"])
        )
    _run_original_sitecustomize()
