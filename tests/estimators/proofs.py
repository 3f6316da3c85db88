"""Verifying two folders in this process."""

import contextlib
import tempfile
from pathlib import Path

from kapso_cost.contract.proof import Terms
from kapso_cost.estimators.proof.scratch import Account, Scratch
from kapso_cost.estimators.proof.task import Folders, verify_folders
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.reading.tokens import verbatim
from support import write


def verify(estimator, base, ours, cap=1e12, show_rows=True, renamed=None, **terms):
    """`ours` is laid over `base`, and None removes a file. A text stands for query.sql."""
    base, ours = ({"query.sql": each} if isinstance(each, str) else each for each in (base, ours))
    changed = [name for name in ours if ours[name] != base.get(name)]
    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
        for folder, files in ((old, base), (new, base), (new, ours)):
            write(folder, files)
        terms = Terms(cap=cap, seconds=60, show_rows=show_rows, **terms)
        folders = Folders(Path(new), Path(old), changed, renamed or {})
        return verify_folders(estimator, folders, terms).proof


def verdicts(proof):
    """Each item's status and reason, as one text."""
    return {item.name: f"{item.status}: {item.reason}".rstrip(": ") for item in proof.items}


def verdict(estimator, base, ours, **terms):
    [text] = verdicts(verify(estimator, base, ours, **terms)).values()
    return text


def measured(engine, sql):
    """The figure of storing a query's rows."""
    account = Account(Terms(cap=1e15, seconds=60))
    with contextlib.closing(Session(engine)) as session, Scratch(session, account) as scratch:
        creation = scratch.creation(scratch.new(), verbatim(f"AS {sql}"))
        return session.write(session.statement(creation)).figure


def statuses(proof):
    return {item.name: item.status for item in proof.items}
