"""Where a branch left its base."""

from kapso_cost.contract.errors import UnknownRefError
from kapso_cost.worktree.command import GitFailure
from kapso_cost.worktree.refs import Refs
from kapso_cost.worktree.repository import Repository


def merge_base(repository: Repository, refs: Refs, base: str, ref: str) -> str:
    """The commit where `ref` left `base`, or `base` as it was given if `ref` has all of it."""
    theirs, ours = refs.pin(base).commit, refs.pin(ref).commit
    try:
        fork = repository.git.text("merge-base", theirs, ours)
    except GitFailure:  # it exits 1 when there is none
        fork = None
    if fork not in (theirs, ours) and _is_cut_between(repository, theirs, ours):
        raise UnknownRefError(
            f"this clone is too shallow to tell where {ref!r} left {base!r}; run "
            "`git fetch --unshallow origin`, or give actions/checkout `fetch-depth: 0`"
        )
    if fork is None:
        raise UnknownRefError(f"{ref!r} has no history in common with {base!r}")
    return base if fork == theirs else fork


def _is_cut_between(repository: Repository, one: str, other: str) -> bool:
    """Behind a shallow clone's cut, there may be a later common commit than git can see."""
    cuts = set(repository.read("shallow").decode().split())
    return bool(cuts and cuts & set(repository.git.text("rev-list", f"{one}...{other}").split()))
