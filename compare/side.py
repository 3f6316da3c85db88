"""One ref of a comparison."""

from dataclasses import dataclass, field

from kapso_cost.contract.errors import KapsoCostError
from kapso_cost.contract.estimate import CostEstimate


@dataclass(frozen=True, kw_only=True)
class Side:
    """A ref with its estimate, or else the error that says why it has none.

    `commit` is None for an unknown ref, and for the working copy. A base that
    has nothing to price is `empty`, and its estimate is 0.
    """

    ref: str
    commit: str | None = None
    estimate: CostEstimate | None = None
    error: KapsoCostError | None = None
    seconds: float = 0.0
    uncommitted: bool = False
    empty: bool = False
    _missing_submodules: tuple[str, ...] = field(default=(), repr=False)

    @property
    def name(self) -> str:
        """The ref as it was given, or "working copy"."""
        return "working copy" if self.uncommitted else self.ref
