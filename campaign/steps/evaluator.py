"""What a campaign needs of an evaluator, and the usual one: a command that prints manifests."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from kapso_cost.admission import MeasuredCost
from kapso_cost.campaign.model import events
from kapso_cost.campaign.model.campaign import EVALUATION_FOLDER, EVALUATION_SCRIPT, Node
from kapso_cost.campaign.steps import machine, own_code
from kapso_cost.campaign.steps.harvest import is_bytecode
from kapso_cost.campaign.steps.links import Links
from kapso_cost.campaign.steps.manifest import Findings, combined
from kapso_cost.campaign.steps.meter import (
    Meter,
    OnTotal,
    blank_receipt,
    cost_of_time,
    read_receipt,
)
from kapso_cost.campaign.steps.output import Log, Output, opened
from kapso_cost.campaign.steps.shell import Shell
from kapso_cost.campaign.store.checkpoint import Setup
from kapso_cost.campaign.store.files import NodeFiles, writing
from kapso_cost.contract.errors import CampaignError
from kapso_cost.contract.values import exact
from kapso_cost.worktree.commits import Commits
from kapso_cost.worktree.refs import Pinned
from kapso_cost.worktree.scratch import remove
from kapso_cost.worktree.trees import Trees

Run = Callable[[float | None, OnTotal], events.RunEnded]
"""Runs the candidate. The first argument is the most that the run may cost."""
_KEPT_BYTES = 1000  # of each stream, in the checkpoint; the logs have all


class Evaluator(Protocol):
    """Runs candidates. It reports score, `valid` and `feedback` in `RunEnded.manifest`."""

    def disqualification(self, node: Node) -> events.Disqualified | None:
        """Why a candidate may not be run at all. It is asked before the estimate."""

    def prepared(self, node: Node, pinned: Pinned, files: NodeFiles) -> AbstractContextManager[Run]:
        """Do all that can fail before money is spent, such as checkout. Raises `WorktreeError`.

        The candidate is admitted, run and recorded inside the block, or else refused and never
        run. An error on leaving the block stops the campaign, and loses no record.
        """

    def recover(self, node: Node, files: NodeFiles) -> events.RunEnded:
        """What is known of a run that was charged, and whose end was never recorded."""


@dataclass
class _Launch:
    """All that a run needs, made ready before it is charged for."""

    node: Node
    root: Path
    logs: Sequence[Log]
    files: NodeFiles
    free_room: Callable[[], None]  # frees reserved disk space, to record the run's end
    keep_total: Callable[[MeasuredCost], None]  # writes the receipt; see `blank_receipt`
    fault: CampaignError | None = None  # a failure of the machine, such as a full disk


@dataclass(frozen=True)
class CommandEvaluator:
    """Runs the registered command, or else each candidate's own script, in a clean worktree."""

    shell: Shell
    trees: Trees
    commits: Commits
    setup: Setup
    links: Links

    def disqualification(self, node: Node) -> events.Disqualified | None:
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
                with (
                    opened(files.logs("evaluator"), self._unit) as logs,
                    machine.reserved_room(files.folder) as free_room,
                    self.links.placed_in(root),
                    blank_receipt(files.receipt) as keep_total,
                ):
                    launch = _Launch(node, root, logs, files, free_room, keep_total)
                    yield functools.partial(self._run, launch)
            finally:
                with contextlib.suppress(OSError):  # it stays if it is not empty
                    files.artifacts.rmdir()
        if launch.fault:
            raise launch.fault

    def recover(self, node: Node, files: NodeFiles) -> events.RunEnded:
        outputs = [Output.read(path, self._unit) for path in files.logs("evaluator").existing()]
        ended = self._result(node, events.CommandEnd(ending="interrupted"), outputs)
        total = read_receipt(files.receipt, self._unit)
        return ended.model_copy(update={"measured": total}) if total else ended

    @property
    def _unit(self) -> str | None:
        policy = self.shell.request.policy
        return policy.unit if policy.enabled else None

    def _run(self, launch: _Launch, limit: float | None, on_total: OnTotal) -> events.RunEnded:
        command = self.setup.evaluator or [sys.executable, EVALUATION_SCRIPT]
        meter = Meter(lambda: _findings(launch.logs), self.shell.request, on_total)

        def is_overrun() -> bool:
            with contextlib.suppress(OSError):  # in case a `git clean` has removed it
                launch.files.artifacts.mkdir(parents=True, exist_ok=True)
            return limit is not None and meter.should_stop()

        env = self._environment(launch, limit)
        exit = self.shell.run(command, env, launch.logs, None, is_overrun)
        launch.fault = _machine_fault(launch, exit)
        launch.free_room()
        if launch.fault and exit.ending == "failed":  # not the candidate's fault
            exit = exit.model_copy(update={"ending": "interrupted"})
        ended = self._result(launch.node, exit, launch.logs)
        if ended.measured:
            launch.keep_total(ended.measured)
        if exit.ending == "overrun" and meter.stopped_for:
            return events.RunStopped(**dict(ended), overrun=meter.stopped_for)
        if ended.measured:
            on_total(ended.measured)
        return ended

    def _remove_foreign_bytecode(self, commit: str, root: Path) -> None:
        """Remove bytecode that a candidate added, which Python could run as the evaluator's."""
        if any((root / EVALUATION_FOLDER).rglob("*.pyc")):
            baseline = self.setup.baseline_commit
            for path in self.commits.differences(baseline, commit, EVALUATION_FOLDER):
                remove(root / path)

    def _environment(self, launch: _Launch, limit: float | None) -> dict[str, str]:
        env = self.shell.environment(launch.node, launch.root)
        env["KAPSO_ARTIFACTS_DIR"] = str(launch.files.artifacts)
        env.pop("KAPSO_COST_LIMIT", None)
        if limit is not None:
            env["KAPSO_COST_LIMIT"] = f"{exact(limit).normalize():f}"
        source = self.commits.repository.working_copy
        return env | (own_code.variables(env, source, launch.root) if source else {})

    def _result(
        self, node: Node, exit: events.CommandEnd, outputs: Sequence[Output]
    ) -> events.RunEnded:
        found = _findings(outputs)
        return events.RunEnded(
            node_id=node.node_id,
            exit=exit,
            output="\n".join(output.tail(_KEPT_BYTES) for output in outputs).strip(),
            manifest=found.manifest,
            measured=found.cost or cost_of_time(self.shell.request, exit.seconds),
            manifest_error=found.error or found.cost_error,
        )


def _findings(outputs: Sequence[Output]) -> Findings:
    return combined(*(output.manifests.findings() for output in outputs))


def _machine_fault(launch: _Launch, exit: events.CommandEnd) -> CampaignError | None:
    try:
        if exit.ending == "failed":
            machine.raise_if_at_fault(exit.last_error, from_user_code=True)
            machine.require_room(launch.files.folder)
    except CampaignError as error:
        return error
    return launch.logs[0].error or launch.logs[1].error


def tampering(commits: Commits, setup: Setup, commit: str) -> tuple[str, ...]:
    """The files of the registered evaluator that differ at a commit."""
    paths = commits.differences(setup.baseline_commit, commit, EVALUATION_FOLDER)
    return tuple(path for path in paths if not is_bytecode(path))
