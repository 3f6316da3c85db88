"""Runs as an evaluator's Python starts, and turns imports from the working copy to the worktree.

An editable install can be a path or an import hook of any design, so this looks
at where an import would end. That Python may be as old as 3.7, and lack kapso-cost.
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
        self._add_twins_to_path()
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or not spec.has_location or not spec.origin:
            return spec
        twin = self._twin(spec.origin)
        if twin and os.path.exists(twin):
            return importlib.util.spec_from_file_location(name, twin)
        if twin and _is_tracked(spec.origin):
            raise ModuleNotFoundError(f"No module named {name!r} in this candidate", name=name)
        return spec

    def _add_twins_to_path(self) -> None:
        """Add the worktree's twin of each new `sys.path` entry, for the candidate's new modules."""
        for entry in [entry for entry in sys.path if entry not in self._seen]:
            self._seen.add(entry)
            twin = self._twin(entry)
            if twin and twin not in sys.path:
                sys.path.insert(sys.path.index(entry), twin)

    def _twin(self, path: str) -> str | None:
        """The worktree's twin of a path in the working copy. None for an installed package."""
        real = os.path.join(os.path.realpath(path), "")
        is_installed = "-packages" + os.sep in real or real.startswith(sys.base_prefix + "/lib")
        if (
            is_installed
            or real.startswith(self._worktree)
            or not real.startswith(self._working_copy)
        ):
            return None
        twin = os.path.normpath(self._worktree + real[len(self._working_copy) :])
        return None if os.path.realpath(twin) == os.path.normpath(real) else twin  # it is linked


def _is_tracked(file: str) -> bool:
    import subprocess

    folder, name = os.path.split(file)
    command = ["git", "-C", folder, "--literal-pathspecs", "ls-files", "--error-unmatch", name]
    return subprocess.run(command, capture_output=True).returncode == 0


def _run_the_one_that_this_hides() -> None:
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
    _run_the_one_that_this_hides()
