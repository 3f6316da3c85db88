"""Saying why a file that the user expected was not in the worktree."""

import contextlib
import dataclasses
from pathlib import Path

from kapso_cost.runner.call import Reply
from kapso_cost.worktree.command import GitFailure
from kapso_cost.worktree.pathspecs import Paths
from kapso_cost.worktree.repository import Repository


def explain_missing_file(
    reply: Reply,
    workspace: Path,
    repository: Repository,
    ref: str,
    commit: str,
    paths: Paths | None,
) -> Reply:
    if not reply.missing:
        return reply
    problem, missing = reply.problem.replace(f"{workspace}/", ""), Path(reply.missing)
    if workspace in missing.parents:
        problem += _hint(str(missing.relative_to(workspace)), repository, ref, commit, paths)
    return dataclasses.replace(reply, problem=problem)


def _hint(path: str, repository: Repository, ref: str, commit: str, paths: Paths | None) -> str:
    if paths is not None and "*" in path:
        return f". Only these paths were checked out: {', '.join(map(str, paths))}"
    with contextlib.suppress(GitFailure):  # a partial clone may lack the trees
        if repository.entry(commit, path):
            if paths is not None:
                return f". {path} exists at {ref!r}, but is outside paths; add it there"
        elif repository.working_copy and (repository.working_copy / path).exists():
            return f". {path} is in your working copy, but is not committed at {ref!r}"
    return ""
