"""Where a confined child may write."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator

from kapso_cost.runner import landlock
from kapso_cost.runner.call import Conditions
from kapso_cost.worktree.repository import Repository
from kapso_cost.worktree.scratch import Scratch

_DEVICES = [
    device
    for name in ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")
    if os.path.exists(device := f"/dev/{name}")
]
_SHARED_MEMORY = os.path.realpath("/dev/shm")


@contextlib.contextmanager
def confined(
    conditions: Conditions, writable: Iterable[str | os.PathLike[str]], repository: Repository
) -> Iterator[Conditions]:
    """Yield conditions that let a child write only to `writable`, devices and its TMPDIR."""
    with (
        contextlib.closing(Scratch(sweep=False)) as temporary,
        landlock.ruleset([*writable, temporary.path, *_DEVICES, *_shared(repository)]) as rules,
    ):
        env = {**conditions.env, "TMPDIR": str(temporary.path)}
        yield dataclasses.replace(conditions, env=env, ruleset=rules)


def _shared(repository: Repository) -> list[str]:
    """/dev/shm, where multiprocessing makes its locks, unless the user's work is kept there.

    A rule covers all that lies below a folder, and there is no way to except a part.
    """
    *_, users = repository.with_lenders()
    work = (users.folder, users.common_dir, os.getcwd())
    holds_work = any(f"{folder}/".startswith(f"{_SHARED_MEMORY}/") for folder in work)
    return [] if holds_work or not os.path.isdir(_SHARED_MEMORY) else [_SHARED_MEMORY]
