"""Having a command build a candidate, and committing what it leaves."""

import json
import tempfile
from pathlib import Path

from kapso_cost.campaign.model.campaign import Campaign, Node, reject, update
from kapso_cost.campaign.steps.evaluate import EVALUATION_FOLDER
from kapso_cost.campaign.steps.manifest import MARKER
from kapso_cost.campaign.steps.shell import Logs, Shell, last_error, tail
from kapso_cost.campaign.store.checkpoint import Setup
from kapso_cost.campaign.store.files import writing
from kapso_cost.campaign.views.history import describe
from kapso_cost.contract.errors import CampaignError, WorktreeError
from kapso_cost.worktree.command import GitFailure
from kapso_cost.worktree.commits import Commits
from kapso_cost.worktree.trees import Worktree

_SOLUTION_BYTES = 2000
_CANNOT_RUN = (126, 127)  # the shell's codes for not executable, and not found


def with_parent(node: Node, campaign: Campaign, parent_policy: str) -> Node:
    """A new node has the baseline for its parent. This gives it the best one, if wanted."""
    if parent_policy != "best" or not (best := campaign.best):
        return node
    return update(
        node,
        parent_node_id=best.node_id,
        parent_branch_name=best.branch_name,
        parent_commit=best.commit,
    )


def build(
    node: Node, worktree: Worktree, brief: str, shell: Shell, logs: Logs, commits: Commits
) -> Node:
    """Run the builder. Its commit is in the repository afterwards, but on no branch yet."""
    with writing(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as stdin:
        stdin.write(brief.encode(errors="replace"))
        stdin.seek(0)
        argv = ["/bin/sh", "-c", shell.request.builder or ""]
        ending = shell.run(argv, worktree.path, node, logs, stdin)
    node = update(node, solution=tail(logs.existing().stdout, _SOLUTION_BYTES))
    if ending.returncode in _CANNOT_RUN:  # and no more could it for the next candidate
        raise CampaignError(
            f"the builder cannot be run.{last_error(logs.existing())}\nIt starts in a worktree, "
            "so give an uncommitted script's absolute path, and resume."
        )
    if ending.returncode != 0:
        node = fail(node, f"The builder {shell.describe(ending)}.{last_error(logs.existing())}")
    try:
        commit = commits.make(worktree.git, node.parent_commit, f"Build candidate {node.node_id}")
    except GitFailure as failure:
        return fail(node, f"What the builder left cannot be committed: {failure}")
    try:
        commits.copy(worktree.git, commit, node.parent_commit)
    except GitFailure as failure:
        raise WorktreeError(f"cannot store {node.branch_name}: {failure}") from None
    return update(node, commit=commit)


def fail(node: Node, why: str) -> Node:
    """A candidate that never reached admission."""
    return reject(node, why, had_error=True, error_message=why, stage="evaluated")


def brief_for(node: Node, campaign: Campaign, setup: Setup) -> str:
    policy = campaign.policy
    example = {"score": 0.9, **({"cost": f"2.5 {policy.unit}"} if policy.enabled else {})}
    task = [
        f"Build candidate {node.node_id} by editing the files in the current folder, which start "
        f"as {node.parent_branch_name}. What you leave there is committed for you. End by "
        "printing a short account of your idea.",
        "Build without running: do not run the candidate or its evaluation. It is evaluated "
        "afterwards, and no result that you report counts.",
        f"A {'higher' if campaign.maximize else 'lower'} score is better.",
        f"Leave {EVALUATION_FOLDER}/ as it is, or the candidate is invalid."
        if setup.evaluator
        else f"{EVALUATION_FOLDER}/evaluate.py must print what it measured, on a line like "
        f"{MARKER} {json.dumps(example)}",
    ]
    if policy.enabled and policy.cap_per_candidate is not None:
        task.append(f"An estimate over {policy.cap_per_candidate} {policy.unit} is refused.")
    if policy.enabled and policy.weight:
        task.append(f"In ranking, a cost of 1 ({policy.unit}) counts as {policy.weight} of score.")
    history = describe(campaign, [each for each in campaign.nodes if each.stage == "done"])
    sections = {"Goal": campaign.goal or "None given.", "History": history, "Task": "\n".join(task)}
    return "\n".join(f"# {title}\n\n{text}\n" for title, text in sections.items())
