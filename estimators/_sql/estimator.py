"""Pricing a candidate's SQL files, whichever engine plans them."""

import errno
import importlib.util
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.values import exact, non_negative
from kapso_cost.estimators._base import ReadyMade, read


@dataclass(frozen=True, kw_only=True)
class SqlEstimator(ReadyMade):
    files: str = "**/*.sql"
    rate: float = 1.0
    unit: str = "credits"

    def __post_init__(self) -> None:
        if not isinstance(self.files, str):
            raise TypeError(f"files must be one file, folder or glob, as text, not {self.files!r}")
        try:
            non_negative(self.rate)
        except ValueError as error:
            raise ValueError(f"rate {error}") from None

    def _priced(self, by_file: dict[str, float], key: str, basis: str) -> CostEstimate:
        rate = float(self.rate)
        return CostEstimate(
            total(by_file.values(), rate), self.unit, basis, {key: by_file, "rate": rate}
        )


def require_extra(extra: str, *modules: str) -> None:
    for name in modules:
        if not importlib.util.find_spec(name):
            raise ImportError(f"{name} is missing; install kapso-cost with its {extra} extra")


def read_files(root: Path, pattern: str) -> dict[str, str]:
    """The text of each file that matches. None at all is an error, and never a cost of zero."""
    glob = f"{pattern}/**/*.sql" if (root / pattern).is_dir() else pattern
    found = root.glob(re.sub(r"\*\.sql$", "*.[sS][qQ][lL]", glob))
    paths = sorted(path for path in found if not path.is_dir())
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "No SQL file matches", str(root / pattern))
    texts = {}
    for name in (str(path.relative_to(root)) for path in paths):
        try:
            texts[name] = read(root, name).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise ValueError(f"{name} is not UTF-8: {error}") from None
        if "\0" in texts[name]:  # an engine would stop reading there
            raise ValueError(f"{name} has a NUL character; save it as UTF-8")
    return texts


def add_up(
    texts: dict[str, str],
    plan: Callable[[str], Iterable[float]],
    rejections: tuple[type[Exception], ...],
) -> dict[str, float]:
    """Each file's total of the figures that `plan` gives, one for each statement."""
    figures: dict[str, list[float]] = {}
    for name, text in texts.items():
        try:
            figures[name] = list(plan(text))
        except rejections as error:
            raise ValueError(f"{name} cannot be priced: {error}") from None
    if not any(figures.values()):
        raise ValueError(f"there is no statement in {', '.join(texts)}")
    return {name: total(each) for name, each in figures.items()}


def total(figures: Iterable[float], rate: float = 1) -> float:
    """In decimal, so that 3 rows at 0.1 do not pass a cap of 0.3."""
    return float(sum(map(exact, figures)) * exact(rate))
