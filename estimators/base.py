"""What the ready-made estimators share."""

import abc
import errno
import importlib.util
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from kapso_cost.contract.errors import CannotPriceError, NothingToPriceError
from kapso_cost.contract.estimate import CostEstimate, for_caller
from kapso_cost.contract.text import size
from kapso_cost.contract.values import MAX_BYTES

_Node = TypeVar("_Node")


class NoSuchFile(NothingToPriceError, FileNotFoundError):
    def __init__(self, problem: str, path: str | Path = "") -> None:
        super().__init__(f"{problem}: {str(path)!r}")
        self.errno, self.filename = errno.ENOENT, str(path)


class ReadyMade(abc.ABC):
    def __call__(self, context: Any) -> Any:
        return for_caller(self._estimate(Path(context.workspace_dir)), context)

    @abc.abstractmethod
    def _estimate(self, root: Path) -> CostEstimate: ...


def require_extra(extra: str, *modules: str, python: str = "") -> None:
    for name in modules:
        try:
            found = importlib.util.find_spec(name)
        except ModuleNotFoundError:  # its parent package
            found = None
        if not found:
            needs = f", which needs Python {python} or later" if python else ""
            raise ImportError(
                f"{name} is missing; install kapso-cost with its {extra} extra{needs}"
            )


def read(root: Path, name: str) -> bytes:
    """One of the candidate's files. A link must not put the machine's own into a message."""
    if not (root / name).resolve().is_relative_to(root.resolve()):
        raise CannotPriceError(f"{name} leads out of the candidate")
    if not (root / name).is_file():
        raise NoSuchFile("The candidate has no such file", root / name)
    if (root / name).stat().st_size > MAX_BYTES:
        raise CannotPriceError(f"{name} is over the limit of {size(MAX_BYTES)}")
    return (root / name).read_bytes()


def reachable(starts: Iterable[_Node], step: Callable[[_Node], Iterable[_Node]]) -> list[_Node]:
    """`starts`, and all that `step` leads to from them, once each and the nearest first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for node in found:
        new = [each for each in dict.fromkeys(step(node)) if each not in seen]
        seen.update(new)
        found += new
    return found
