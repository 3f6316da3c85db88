"""Briefing a builder command, running it, and committing what it leaves."""

import os
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from kapso_cost.campaign.model import events, feedback
from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.steps import machine
from kapso_cost.campaign.steps.harvest import Harvest
from kapso_cost.campaign.steps.links import Links
from kapso_cost.campaign.steps.output import opened
from kapso_cost.campaign.steps.shell import Shell
from kapso_cost.campaign.store.checkpoint import Setup
from kapso_cost.campaign.store.files import NodeFiles, writing
from kapso_cost.campaign.views.brief import Briefing
from kapso_cost.contract.errors import CampaignError
from kapso_cost.engine.options import DEFAULT_MEMORY_LIMIT, DEFAULT_TIMEOUT
from kapso_cost.runner.client import Stopped, absolute_sys_path
from kapso_cost.worktree.command import GitFailure
from kapso_cost.worktree.commits import Commits
from kapso_cost.worktree.trees import Worktree

_SOLUTION_BYTES = 2000
_CANNOT_RUN = (126, 127)  # the shell's codes for "not executable" and "not found"


def message_for(node: Node) -> str:
    return f"Build candidate {node.node_id}"


@dataclass(frozen=True)
class Builder:
    shell: Shell
    commits: Commits
    links: Links

    def build(self, node: Node, worktree: Worktree, brief: str, files: NodeFiles) -> events.Built:
        """Run the builder, and commit what it leaves. The commit is on no branch yet."""
        draft = self.commits.draft(worktree, node.parent_commit)
        harvest = Harvest(draft, worktree.path, files.left_out, self.shell.request.max_commit_size)
        exit, solution = self._run(node, worktree.path, brief, files)
        commit = tree = error = ""
        try:
            commit, tree = harvest.commit(message_for(node))
        except (GitFailure, OSError) as failure:
            machine.raise_if_at_fault(error := str(failure))
            machine.require_room(self.commits.repository.common_dir / "objects")
        built = events.Built(
            node_id=node.node_id,
            commit=commit,
            tree=tree,
            solution=solution,
            left_out=tuple(harvest.left_out),
            seconds=exit.seconds,
        )
        if commit and exit.ending == "completed":
            return built
        return events.BuildFailed(**dict(built), exit=exit, git_error=error)

    def _run(
        self, node: Node, root: Path, brief: str, files: NodeFiles
    ) -> tuple[events.CommandEnd, str]:
        command = self.shell.request.builder or ""
        with writing(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as stdin:
            stdin.write(brief.encode(errors="replace"))
            stdin.seek(0)
            with opened(files.logs("builder")) as logs, self.links.placed_in(root):
                env = self.shell.environment(node, root) | {"KAPSO_BUILDER_WORKTREE": str(root)}
                exit = self.shell.run(command, env, logs, stdin)
        if error := logs[0].error or logs[1].error:
            raise error
        if exit.ending == "interrupted":
            raise Stopped("the build was interrupted")
        machine.raise_if_at_fault(exit.last_error or exit.last_output, from_user_code=True)
        if exit.returncode in _CANNOT_RUN:  # it would fail for every other candidate too
            raise CampaignError(
                f"the builder cannot be run.{feedback.quoted_error(exit)}\nIt starts in a "
                "worktree, so give an uncommitted script's absolute path, and resume."
            )
        return exit, logs[0].tail(_SOLUTION_BYTES)


def briefing_for(request: Request, folder: Path, setup: Setup, links: Links) -> Briefing:
    script = Path(sys.executable).with_name("kapso-cost")  # a builder's PATH may lack it
    program = str(script) if script.exists() else script.name
    return Briefing(
        program=program,
        pricing=_pricing_command(program, request),
        baseline_estimate=setup.baseline_estimate,
        folder=folder.parent,
        options=request,
        links=links.paths,
    )


def _pricing_command(program: str, request: Request) -> str | None:
    """The `try` command for a builder to price its edit, with our estimator and limits."""
    policy, options = request.policy, request.estimating
    if not (policy.enabled and policy.estimator):
        return None
    words = [program, "try", policy.estimator, "--uncommitted"]
    if options.timeout != DEFAULT_TIMEOUT:
        words.append(f"--timeout={options.timeout or 'none'}")
    if options.memory_limit != DEFAULT_MEMORY_LIMIT:
        words.append(f"--memory={options.memory_limit or 'none'}")
    if options.writable is not None:
        words += ["--confine", *(f"--writable={path}" for path in options.writable)]
    if not options.import_from:  # a Python caller's estimator is on its own `sys.path`
        installed = (f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")
        own = (entry for entry in absolute_sys_path() if not entry.startswith(installed))
        words = ["env", f"PYTHONPATH={os.pathsep.join(own)}", *words]
    return f'cd {shlex.quote(os.getcwd())} && {shlex.join(words)} --repo "$OLDPWD"'
