"""Finding the item that a renamed one used to be."""

import posixpath
from collections.abc import Callable, Mapping

from kapso_cost.compare.items import breakdown_of, paths_of
from kapso_cost.contract.errors import KapsoCostError
from kapso_cost.contract.estimate import CostEstimate


def renamed_items(
    ours: CostEstimate, base: CostEstimate, renamed_files: Callable[[], Mapping[str, str]]
) -> dict[str, str]:
    """The old name of each renamed item, by its new one.

    An item was renamed if it is the only new one in a renamed file, and that file
    has lost exactly one. `renamed_files` is called only if items both came and went.
    """
    added, removed = _unmatched(ours, base), _unmatched(base, ours)
    if not (added and removed):
        return {}
    pairs = ((added.get(new, []), removed.get(old, [])) for new, old in renamed_files().items())
    return {new[0]: old[0] for new, old in pairs if len(new) == len(old) == 1}


def require_new_files(ours: CostEstimate, renamed_files: Mapping[str, str]) -> None:
    """Refuse to take a base for empty if it has these files, where the estimator did not look."""
    if moved := sorted(_unmatched(ours, None).keys() & renamed_files.keys()):
        raise KapsoCostError(
            f"the estimator finds nothing to price at the base, yet {moved[0]!r} was moved from "
            f"{renamed_files[moved[0]]!r}; have it look in both places, or merge the move alone"
        )


def _unmatched(estimate: CostEstimate, other: CostEstimate | None) -> dict[str, list[str]]:
    """The items of `estimate` that `other` lacks, by the path of their file."""
    paths = paths_of(estimate) or {}
    by_file: dict[str, list[str]] = {}
    for name in (breakdown_of(estimate) or {}).keys() - (breakdown_of(other) or {}).keys():
        by_file.setdefault(posixpath.normpath(paths.get(name, name)), []).append(name)
    return by_file
