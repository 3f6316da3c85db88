"""The evaluator that is a command, and reports through manifests in its output."""

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kapso_cost.campaign.model import events
from kapso_cost.campaign.model.campaign import EVALUATION_FOLDER, EVALUATION_SCRIPT, Node
from kapso_cost.campaign.steps import machine, own_code
from kapso_cost.campaign.steps.evaluator import OnTotal, Run
from kapso_cost.campaign.steps.harvest import is_bytecode
from kapso_cost.campaign.steps.links import Links
from kapso_cost.campaign.steps.manifest import Manifests
from kapso_cost.campaign.steps.meter import Meter, cost_of_time
from kapso_cost.campaign.steps.shell import Shell, opened, tail
from kapso_cost.campaign.store.checkpoint import Setup
from kapso_cost.campaign.store.files import NodeFiles, writing
from kapso_cost.contract.values import exact
from kapso_cost.worktree.commits import Commits
from kapso_cost.worktree.refs import Pinned
from kapso_cost.worktree.scratch import remove
from kapso_cost.worktree.trees import Trees

_KEPT_BYTES = 1000  # of each stream, in the checkpoint; the logs have all


@dataclass(frozen=True)
class _Launch:
    """All that a run needs, made ready before it is charged for."""

    node: Node
    root: Path
    logs: Sequence[int]
    artifacts: Path


@dataclass(frozen=True)
class CommandEvaluator:
    """Runs the registered command, or else each candidate's own script, in a clean worktree."""

    shell: Shell
    trees: Trees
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
    def prepared(self, node: Node, pinned: Pinned, files: NodeFiles) -> Iterator[Run]:
        with self.trees.lend(pinned) as worktree:
            machine.require_room()
            root = worktree.path
            if self.setup.evaluator:
                self._remove_foreign_bytecode(node.commit, root)
            with writing(files.artifacts):
                files.artifacts.mkdir(parents=True, exist_ok=True)
            try:
                with opened(files.logs("evaluator")) as logs, self.links.placed_in(root):
                    yield functools.partial(self._run, _Launch(node, root, logs, files.artifacts))
            finally:
                with contextlib.suppress(OSError):  # unless it holds something
                    files.artifacts.rmdir()

    def _run(self, launch: _Launch, limit: float | None, on_total: OnTotal) -> events.RunEnded:
        command = self.setup.evaluator
        argv = ["/bin/sh", "-c", command] if command else [sys.executable, EVALUATION_SCRIPT]
        meter = Meter(self._manifests(launch.logs), self.shell.request, on_total)

        def is_overrun() -> bool:
            with contextlib.suppress(OSError):  # in case a `git clean` has removed it
                launch.artifacts.mkdir(parents=True, exist_ok=True)
            return limit is not None and meter.should_stop()

        exit = self.shell.run(argv, self._environment(launch, limit), launch.logs, None, is_overrun)
        ended = self._result(launch.node, exit, launch.logs)
        if exit.ending == "overrun" and meter.stopped_for:
            return events.RunStopped(**dict(ended), overrun=meter.stopped_for)
        if ended.measured:
            on_total(ended.measured)
        return ended

    def recover(self, node: Node, files: NodeFiles) -> events.RunEnded:
        """What a run that nobody saw end had printed."""
        with contextlib.ExitStack() as stack:
            logs = [stack.enter_context(open(p, "rb")) for p in files.logs("evaluator").existing()]
            exit = events.CommandEnd(ending="interrupted")
            return self._result(node, exit, [log.fileno() for log in logs])

    def _remove_foreign_bytecode(self, commit: str, root: Path) -> None:
        """Remove bytecode that a candidate added, which Python could run as the evaluator's."""
        if any((root / EVALUATION_FOLDER).rglob("*.pyc")):
            baseline = self.setup.baseline_commit
            for path in self.commits.differences(baseline, commit, EVALUATION_FOLDER):
                remove(root / path)

    def _environment(self, launch: _Launch, limit: float | None) -> dict[str, str]:
        env = self.shell.environment(launch.node, launch.root)
        env["KAPSO_ARTIFACTS_DIR"] = str(launch.artifacts)
        env.pop("KAPSO_COST_LIMIT", None)
        if limit is not None:
            env["KAPSO_COST_LIMIT"] = f"{exact(limit).normalize():f}"
        source = self.commits.repository.working_copy
        return env | (own_code.variables(env, source, launch.root) if source else {})

    def _manifests(self, logs: Sequence[int]) -> Manifests:
        policy = self.shell.request.policy
        return Manifests(logs, policy.unit if policy.enabled else None)

    def _result(self, node: Node, exit: events.CommandEnd, logs: Sequence[int]) -> events.RunEnded:
        found = self._manifests(logs).read()
        return events.RunEnded(
            node_id=node.node_id,
            exit=exit,
            output="\n".join(tail(log, _KEPT_BYTES) for log in logs).strip(),
            manifest=found.manifest,
            measured=found.cost or cost_of_time(self.shell.request, exit.seconds),
            manifest_error=found.error or found.cost_error,
        )


def tampering(commits: Commits, setup: Setup, commit: str) -> tuple[str, ...]:
    """The files of the registered evaluator that differ at a commit."""
    paths = commits.differences(setup.baseline_commit, commit, EVALUATION_FOLDER)
    return tuple(path for path in paths if not is_bytecode(path))
