"""Where a branch left its base."""

from kapso_cost.contract.errors import UnknownRefError
from kapso_cost.worktree.command import GitFailure
from kapso_cost.worktree.refs import Refs
from kapso_cost.worktree.repository import Repository


def merge_base(
    repository: Repository, refs: Refs, base: str, ref: str, *, uncommitted: bool = False
) -> str:
    """The commit where `ref` left `base`, or `base` as it was given if `ref` has all of it.

    With `uncommitted`, `ref` stands for the working copy, which also has what is being merged.
    """
    theirs = refs.pin(base).commit
    ours = [refs.pin(ref).commit, *(repository.merge_heads() if uncommitted else ())]
    try:
        fork = repository.git.text("merge-base", theirs, *ours)
    except GitFailure:  # it exits 1 when there is none
        fork = None
    if fork != theirs and ours != [fork] and _is_cut_between(repository, theirs, ours):
        raise UnknownRefError(
            f"this clone is too shallow to tell where {ref!r} left {base!r}; run "
            "`git fetch --unshallow origin`, or give actions/checkout `fetch-depth: 0`"
        )
    if fork is None:
        raise UnknownRefError(f"{ref!r} has no history in common with {base!r}")
    return base if fork == theirs else fork


def _is_cut_between(repository: Repository, theirs: str, ours: list[str]) -> bool:
    """Whether a shallow clone's cut may hide a later common commit than git can see."""
    cuts = set(repository.read("shallow").decode().split())
    ranges = [f"{theirs}...{commit}" for commit in ours]
    return bool(cuts and cuts & set(repository.git.text("rev-list", *ranges).split()))
