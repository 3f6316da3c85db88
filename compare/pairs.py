"""Which base each ref is compared with."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kapso_cost.contract.errors import WorktreeError
from kapso_cost.contract.text import clip
from kapso_cost.worktree import ancestry
from kapso_cost.worktree.refs import Refs
from kapso_cost.worktree.repository import Repository


@dataclass(frozen=True)
class Pairs:
    """The refs to price, and for each its base, or the error that says why it has none."""

    refs: Sequence[str]
    base_of: Mapping[str, str | WorktreeError]  # empty when no base was asked for

    @classmethod
    def find(
        cls,
        repository: Repository,
        refs: Sequence[str],
        base: str | None,
        *,
        merge_base: bool,
        uncommitted: bool = False,
    ) -> "Pairs":
        """Pair each ref with `base`, or with the commit where it left `base`.

        With `uncommitted`, a merge in progress counts as part of the ref's history.
        """
        if base is None:
            return cls(refs, {})
        forks = _merge_bases(repository, refs, base, uncommitted)
        if merge_base:
            return cls(refs, forks)
        if behind := [ref for ref, fork in forks.items() if isinstance(fork, str) and fork != base]:
            warnings.warn(
                f"{base} has commits that are not in {clip(', '.join(behind), 200)}, so what "
                "they saved or added shows as a change here; --merge-base leaves them out",
                stacklevel=1,
            )
        return cls(refs, dict.fromkeys(refs, base))

    @property
    def bases(self) -> list[str]:
        return list(dict.fromkeys(base for base in self.base_of.values() if isinstance(base, str)))


def _merge_bases(
    repository: Repository, refs: Sequence[str], base: str, uncommitted: bool
) -> dict[str, str | WorktreeError]:
    known = Refs(repository)
    found: dict[str, str | WorktreeError] = {}
    for ref in refs:
        try:
            found[ref] = ancestry.merge_base(repository, known, base, ref, uncommitted=uncommitted)
        except WorktreeError as error:
            found[ref] = error
    return found
