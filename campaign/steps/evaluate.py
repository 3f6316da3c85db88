"""The evaluator: whether a candidate may be run with it, and what its run showed."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kapso_cost.campaign.model import events
from kapso_cost.campaign.model.campaign import EVALUATION_FOLDER, EVALUATION_SCRIPT, Node
from kapso_cost.campaign.steps import own_code
from kapso_cost.campaign.steps.harvest import is_bytecode
from kapso_cost.campaign.steps.links import Links
from kapso_cost.campaign.steps.manifest import Manifests
from kapso_cost.campaign.steps.shell import Shell, opened, tail
from kapso_cost.campaign.store.checkpoint import Setup
from kapso_cost.campaign.store.files import NodeFiles
from kapso_cost.worktree.commits import Commits
from kapso_cost.worktree.scratch import remove

_KEPT_BYTES = 1000  # of each stream, in the checkpoint; the logs have all


@dataclass(frozen=True)
class Evaluator:
    """The registered command, or else each candidate's own script."""

    shell: Shell
    commits: Commits
    setup: Setup
    links: Links

    def objection(self, node: Node) -> events.Disqualified | None:
        if self.setup.evaluator is None:
            has_script = self.commits.repository.entry(node.commit, EVALUATION_SCRIPT)
            return None if has_script else events.Disqualified(node_id=node.node_id)
        paths = tampering(self.commits, self.setup, node.commit)
        return events.Disqualified(node_id=node.node_id, paths=paths) if paths else None

    @contextlib.contextmanager
    def prepared(self, node: Node, root: Path, files: NodeFiles) -> Iterator[list[int]]:
        """All that can fail before the launch, and so before the charge. Gives the logs."""
        if self.setup.evaluator:
            self._remove_foreign_bytecode(node.commit, root)
        with opened(files.logs("evaluator")) as logs, self.links.placed_in(root):
            yield logs

    def run(self, node: Node, root: Path, logs: Sequence[int]) -> events.RunEnded:
        command = self.setup.evaluator
        argv = ["/bin/sh", "-c", command] if command else [sys.executable, EVALUATION_SCRIPT]
        env = self.shell.environment(node, root)
        if checkout := self.commits.repository.working_copy:
            env |= own_code.variables(env, checkout, root)
        return self._result(node, self.shell.run(argv, env, logs), logs)

    def recover(self, node: Node, files: NodeFiles) -> events.RunEnded:
        """What a run that nobody saw end had printed."""
        with contextlib.ExitStack() as stack:
            logs = [stack.enter_context(open(p, "rb")) for p in files.logs("evaluator").existing()]
            exit = events.Exit(ending="interrupted")
            return self._result(node, exit, [log.fileno() for log in logs])

    def _remove_foreign_bytecode(self, commit: str, root: Path) -> None:
        """It is no tampering, because it never runs: Python could take it for the evaluator's."""
        if any((root / EVALUATION_FOLDER).rglob("*.pyc")):
            baseline = self.setup.baseline_commit
            for path in self.commits.differences(baseline, commit, EVALUATION_FOLDER):
                remove(root / path)

    def _result(self, node: Node, exit: events.Exit, logs: Sequence[int]) -> events.RunEnded:
        policy = self.shell.request.policy
        found = Manifests(logs, policy.unit if policy.enabled else None).read()
        return events.RunEnded(
            node_id=node.node_id,
            exit=exit,
            output="\n".join(tail(log, _KEPT_BYTES) for log in logs).strip(),
            manifest=found.manifest,
            measured=found.cost,
            manifest_error=found.error or found.cost_error,
        )


def tampering(commits: Commits, setup: Setup, commit: str) -> tuple[str, ...]:
    """The files of the registered evaluator that differ at a commit."""
    paths = commits.differences(setup.baseline_commit, commit, EVALUATION_FOLDER)
    return tuple(path for path in paths if not is_bytecode(path))
