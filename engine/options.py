"""The options of one estimate, checked before anything is spawned.

`Options` defines them. A test holds every list of keywords and flags to it.
"""

import math
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypedDict

from kapso_cost.contract.text import brief
from kapso_cost.runner import landlock
from kapso_cost.worktree.pathspecs import Paths, normalize

DEFAULT_TIMEOUT = 60.0
DEFAULT_MEMORY_LIMIT = 4 * 2**30

Env = Mapping[str, str | None]


class Keywords(TypedDict, total=False):
    """`Options` as keyword arguments, for type checkers."""

    parent_ref: str | None
    iteration: int
    goal: str
    node: object
    unit: str | None
    timeout: float | None
    memory_limit: int | None
    env: Env | None
    paths: Paths | None
    uncommitted: bool
    writable: Paths | None


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of one call. `estimate_in_worktree` documents the fields."""

    parent_ref: str | None = None
    iteration: int = 1
    goal: str = ""
    node: object = None
    unit: str | None = None
    timeout: float | None = DEFAULT_TIMEOUT
    memory_limit: int | None = DEFAULT_MEMORY_LIMIT
    env: Env | None = field(default=None, repr=False)
    paths: Paths | None = None
    uncommitted: bool = False
    writable: Paths | None = None  # None leaves the child unconfined
    import_from: str | None = None  # a folder that comes first on the child's `sys.path`

    def __post_init__(self) -> None:
        object.__setattr__(self, "paths", normalize(self.paths))
        if self.writable is not None:
            object.__setattr__(self, "writable", _absolute(self.writable))
            landlock.require_support()
        require_count("iteration", self.iteration, least=1)
        require_limit("timeout", self.timeout)
        require_limit("memory_limit", self.memory_limit)
        if self.unit is not None and not (isinstance(self.unit, str) and self.unit.strip()):
            raise ValueError(f"unit must be None or text that is not blank, not {self.unit!r}")
        if not isinstance(self.env or {}, Mapping):
            raise TypeError("env must be a mapping of names to values")
        for name, value in (self.env or {}).items():
            if not isinstance(name, str) or not name or "=" in name or "\0" in name:
                raise ValueError(f"env has {brief(name)}, which cannot name a variable")
            if value is not None and (not isinstance(value, str) or "\0" in value):
                raise ValueError(f"env[{name!r}] must be text without NUL, or None to remove it")

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        merged = {**inherited, **(self.env or {})}
        return {name: value for name, value in merged.items() if value is not None}


def _absolute(writable: Paths) -> tuple[str, ...]:
    if isinstance(writable, str | os.PathLike):
        raise TypeError(f"writable must be a list; write writable=[{writable!r}]")
    if not isinstance(writable, Iterable):
        raise TypeError(f"writable must be a list of paths, or [] for none, not {brief(writable)}")
    paths = [os.fsdecode(path) for path in writable]
    if "" in paths:  # usually an unset shell variable
        raise ValueError("a writable path is empty; write '.' to mean the current folder")
    return tuple(os.path.abspath(os.path.expanduser(path)) for path in paths)


def from_keywords(keywords: Keywords) -> Options:
    if unknown := keywords.keys() - Keywords.__annotations__.keys():
        raise TypeError(f"{min(unknown)} is not an option; see estimate_in_worktree for those")
    return Options(**keywords)


def require_function(name: str, value: object) -> None:
    if not isinstance(value, str) and not callable(value):
        raise TypeError(f"{name} must be a dotted name or a callable, not {brief(value)}")


def require_count(name: str, value: object, *, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {brief(value)}")


def require_limit(name: str, value: object) -> None:
    if value is None:
        return
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not 0 < float(value) < math.inf:  # type: ignore[arg-type]
        raise ValueError(f"{name} must be a positive number, or None for no limit: {brief(value)}")
