"""Where a child, and the candidate's code that it starts, may write."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator

from kapso_cost.estimators import confinement
from kapso_cost.runner.call import Conditions
from kapso_cost.worktree.repository import Repository


def opened(
    conditions: Conditions, writable: Iterable[str | os.PathLike[str]], repository: Repository
) -> Conditions:
    """Conditions that open `writable` to a candidate's code. The child itself is not confined."""
    *_, users = repository.with_lenders()
    shared = confinement.shared_memory([users.folder, users.common_dir, os.getcwd()])
    return dataclasses.replace(conditions, writable=(*map(str, writable), *shared))


@contextlib.contextmanager
def confined(
    conditions: Conditions, writable: Iterable[str | os.PathLike[str]], repository: Repository
) -> Iterator[Conditions]:
    """Yield conditions that let a child write only to `writable`, devices and its TMPDIR."""
    allowed = opened(conditions, writable, repository).writable
    with confinement.rules(allowed) as (ruleset, temporary):
        env = {**conditions.env, "TMPDIR": temporary}
        yield dataclasses.replace(
            conditions, env=env, ruleset=ruleset, writable=(*allowed, temporary)
        )
