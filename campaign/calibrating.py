"""An estimator that learns from a campaign's history."""

import contextlib
import functools
import inspect
import math
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.store import files
from kapso_cost.campaign.store.reader import read_checkpoint
from kapso_cost.campaign.views import calibration
from kapso_cost.contract.context import Estimator
from kapso_cost.contract.errors import CampaignError
from kapso_cost.contract.estimate import CostEstimate, as_estimate, for_caller
from kapso_cost.contract.text import brief
from kapso_cost.engine.options import require_function
from kapso_cost.runner.loading import load

_Folder = str | os.PathLike[str]


def calibrated(
    estimator: Estimator, history: _Folder | Iterable[_Folder] = ".", quantile: float = 0.9
) -> Callable[[Any], Any]:
    """Scale `estimator`, so that about `quantile` of runs cost no more than their estimate.

    `history` is one or more folders that hold a campaign, ours or Kapso's, or
    will. Each call reads them afresh, and raises `CampaignError` for one that is
    absent or damaged. `metadata["calibration"]` says what was done.
    """
    require_function("estimator", estimator)
    if isinstance(quantile, bool) or not isinstance(quantile, int | float) or not 0 < quantile < 1:
        raise ValueError(f"quantile must be between 0 and 1, such as 0.9, not {brief(quantile)}")
    return _Calibrated(estimator, _folders(history), float(quantile))


def _folders(history: _Folder | Iterable[_Folder]) -> list[Path]:
    """The history's folders without duplicates. Absolute, in case the estimator calls chdir."""
    given = [history] if isinstance(history, str | os.PathLike) else history
    try:
        paths = [Path(folder).resolve() for folder in given]
    except TypeError:
        problem = f"history must be a folder or a list of them, not {brief(history)}"
        raise TypeError(problem) from None
    if not paths:
        raise ValueError("history must name at least one folder")
    return list({files.folder_of(path): path for path in paths}.values())


class _Calibrated:
    def __init__(self, estimator: Estimator, folders: Sequence[Path], quantile: float) -> None:
        if not isinstance(estimator, str):
            functools.update_wrapper(self, estimator, updated=())
        self._estimator, self._folders, self._quantile = estimator, folders, quantile

    @property
    def unit(self) -> object:
        """The wrapped estimator's own `unit`, where it has one."""
        return getattr(load(self._estimator), "unit", None)

    def __call__(self, context: Any) -> Any:
        nodes = sorted((node for path in self._folders for node in _read(path)), key=_start)
        result = load(self._estimator)(context)
        if inspect.isawaitable(result):
            return self._calibrate_later(result, nodes, context)
        return self._calibrate(result, nodes, context)

    def forward_call(self, role: object, bind: Callable[[Estimator], Any], context: Any) -> Any:
        """Call `bind(estimator)`, and return its result unscaled."""
        return bind(self._estimator)(context)

    async def _calibrate_later(
        self, result: Awaitable[object], nodes: list[Node], context: object
    ) -> object:
        return self._calibrate(await result, nodes, context)

    def _calibrate(self, result: object, nodes: list[Node], context: object) -> object:
        raw = as_estimate(result)
        ratios = calibration.trusted_ratios(nodes, raw.unit)
        estimate = calibration.calibrate(raw, ratios, self._quantile)
        if not ratios:
            where = " or ".join(map(str, self._folders))
            note = f"Not calibrated yet: no run in {where} has a measured cost in {raw.unit}."
            estimate = _with_note(estimate, note)
        elif ratios != (measured := calibration.ratios(nodes, raw.unit)):
            worst = max(old for old, new in zip(measured, ratios, strict=True) if old != new)
            note = f"A run that cost {worst:.3g} times its estimate is treated as an outlier."
            estimate = _with_note(estimate, note)
        return for_caller(estimate, context)


def _with_note(estimate: CostEstimate, note: str) -> CostEstimate:
    notes = estimate.metadata.get("notes", [])
    notes = [*notes, note] if isinstance(notes, list) else [notes, note]
    return estimate.model_copy(update={"metadata": {**estimate.metadata, "notes": notes}})


def _read(folder: Path) -> Sequence[Node]:
    if not folder.is_dir():
        raise CampaignError(f"the history {folder} is not a folder; name one that holds a campaign")
    journal = files.folder_of(folder) / files.JOURNAL
    has_begun = journal.exists()  # check first: the checkpoint is older than the journal
    if checkpoint := read_checkpoint(folder):
        return checkpoint.campaign.nodes
    if has_begun:
        raise files.corrupt(journal.parent, f"it has {files.JOURNAL}, but no {files.CHECKPOINT}")
    return ()


def _start(node: Node) -> float:
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(node.started_at).timestamp()
    return -math.inf
