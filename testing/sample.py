"""A throwaway candidate for an estimator's tests."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from kapso_cost.contract.context import Estimator
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.engine.core import Engine
from kapso_cost.engine.options import Keywords, from_keywords
from kapso_cost.testing import assert_contract
from kapso_cost.worktree.command import IDENTITY, Git
from kapso_cost.worktree.pathspecs import normalize

if TYPE_CHECKING:
    from typing_extensions import Unpack

Files = Mapping[str, object]

_NO_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


@dataclass(frozen=True)
class SampleRepository:
    """The branch `candidate` in `repo`, one commit ahead of `main`."""

    repo: Path

    def estimate(self, estimator: Estimator, **options: "Unpack[Keywords]") -> CostEstimate:
        __tracebackhide__ = True
        options.setdefault("parent_ref", "main")
        with Engine(self.repo, reuse=False) as engine:
            return engine.estimate(estimator, "candidate", from_keywords(options)).unwrap()

    def assert_contract(
        self, estimator: Estimator, *, tolerance: float = 0.0, **options: "Unpack[Keywords]"
    ) -> None:
        __tracebackhide__ = True
        options.setdefault("parent_ref", "main")
        assert_contract(
            estimator, repo=self.repo, refs=["candidate"], tolerance=tolerance, **options
        )


def build(folder: Path, files: Files, parent: Files) -> SampleRepository:
    git = Git(folder, IDENTITY, _NO_SETTINGS)
    git("init", "--initial-branch=main")
    _commit(git, parent)
    git("switch", "--create", "candidate")
    git("rm", "-r", "--ignore-unmatch", ".")
    _commit(git, files)
    return SampleRepository(folder)


def _commit(git: Git, files: Files) -> None:
    normalize(files)  # refuses a name that leads out of the folder
    for name, content in files.items():
        if not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        (git.cwd / name).parent.mkdir(parents=True, exist_ok=True)
        (git.cwd / name).write_bytes(content)
    git("add", "--all", "--force")
    git("commit", "--allow-empty", "--message", "Add files")
