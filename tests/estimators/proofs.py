"""Verifying two folders in this process."""

import tempfile
from pathlib import Path

from kapso_cost.contract.proof import Terms
from kapso_cost.estimators.verifying.task import verify_folders
from support import write


def verify(estimator, base, ours, cap=1e12, show_rows=True):
    """`ours` is laid over `base`, and None removes a file. A text stands for query.sql."""
    base, ours = ({"query.sql": each} if isinstance(each, str) else each for each in (base, ours))
    changed = [name for name in ours if ours[name] != base.get(name)]
    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
        for folder, files in ((old, base), (new, base), (new, ours)):
            write(folder, files)
        terms = Terms(cap=cap, seconds=60, show_rows=show_rows)
        return verify_folders(estimator, Path(new), Path(old), terms, changed)


def statuses(proof):
    return {item.name: item.status for item in proof.items}
