"""Adding the likely cause to a failure: a file that was not checked out, or a denied write."""

import contextlib
import dataclasses
from pathlib import Path

from kapso_cost.engine.options import Options
from kapso_cost.estimators.confinement import HINT, mentions_denial
from kapso_cost.runner.reply import Reply
from kapso_cost.worktree.command import GitFailure
from kapso_cost.worktree.refs import Pinned


def explain_denied_write(reply: Reply) -> Reply:
    """Name the option, if a confined child's failure speaks of a denial."""
    said = f"{reply.problem}\n{reply.traceback}\n{reply.output}"
    if reply.failure and mentions_denial(said) and HINT not in reply.problem:
        return dataclasses.replace(reply, problem=reply.problem.rstrip(". \n") + HINT)
    return reply


def explain_missing_file(
    reply: Reply, workspace: Path, ref: str, pinned: Pinned, options: Options
) -> Reply:
    """Say why a file was not in the worktree, if the failure came of that."""
    if not reply.missing:
        return reply
    problem, missing = reply.problem.replace(f"{workspace}/", ""), Path(reply.missing)
    if workspace in missing.parents:
        problem += _hint(str(missing.relative_to(workspace)), ref, pinned, options)
    return dataclasses.replace(reply, problem=problem)


def _hint(path: str, ref: str, pinned: Pinned, options: Options) -> str:
    if options.paths is not None and "*" in path:
        return f". Only these paths were checked out: {', '.join(map(str, options.paths))}"
    *_, users = pinned.repository.with_lenders()
    with contextlib.suppress(GitFailure):  # a partial clone may lack the trees
        if pinned.repository.entry(pinned.commit, path):
            if options.paths is not None:
                return f". {path} exists at {ref!r}, but is outside paths; add it there"
        elif users.working_copy and (users.working_copy / path).exists():
            why = "git ignores it" if options.uncommitted else f"is not committed at {ref!r}"
            return f". {path} is in your working copy, but {why}"
    return ""
