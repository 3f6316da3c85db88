"""The library's exceptions. All of them can be pickled."""

from collections.abc import Mapping

from kapso_cost.contract.text import printable


class KapsoCostError(Exception):
    """The base of every error in this library."""


class WorktreeError(KapsoCostError):
    """The repository could not be read, or the candidate could not be checked out."""


class UnknownRefError(WorktreeError):
    """A ref names no commit, or more than one."""


class EstimatorError(KapsoCostError):
    """An estimator gave no estimate.

    `message` names the estimator, the ref and the cause. `traceback` holds the
    estimator's frames and `output` the tail of what it printed; `str()` shows all three.
    `unpriced` maps each file or model that has no price to the reason, where that is known.
    `advice` is the end of `message` that is for whoever set the estimator up.
    """

    # The defaults let pickle rebuild the error from `args`, before it restores the rest.
    def __init__(
        self,
        message: str,
        *,
        estimator: str = "",
        ref: str = "",
        traceback: str = "",
        output: str = "",
        unpriced: Mapping[str, str] | None = None,
        advice: str = "",
    ) -> None:
        super().__init__(message)
        self.message = message
        self.estimator = estimator
        self.ref = ref
        self.traceback = traceback
        self.output = output
        self.unpriced = dict(unpriced or {})
        self.advice = advice

    def __str__(self) -> str:
        output = self.output and f"Its last output:\n{self.output}"
        parts = (self.message, self.traceback, output)
        return printable("\n\n".join(part.rstrip() for part in parts if part))


class EstimatorImportError(EstimatorError):
    """The estimator could not be loaded, or is not a callable of one argument."""


class EstimatorRaisedError(EstimatorError):
    """The estimator raised an exception."""


class CannotPriceError(EstimatorRaisedError, ValueError):
    """The candidate is at fault, as when its SQL has a typo, so trying again will not help.

    An outage, a failed login or a lock is never this. An estimator may raise it too.
    """


class NothingToPriceError(CannotPriceError):
    """The ref has no query, model or plan. Callers get its base class."""


class EstimatorTimeoutError(EstimatorError):
    """The estimator ran out of time. `traceback` shows where it was."""


class EstimatorMemoryError(EstimatorError):
    """The estimator and its processes passed the memory limit."""


class EstimatorCrashedError(EstimatorError):
    """The estimator's process exited or was killed before it answered."""


class InvalidEstimateError(EstimatorError):
    """The estimator returned, or tried to build, something that is not a valid estimate."""


class ConfigError(KapsoCostError):
    """A campaign's settings are invalid, or are not those of the campaign to be resumed."""


class CampaignError(KapsoCostError):
    """A campaign's files cannot be read, written or claimed, or its judge failed."""


class MissingContentWarning(UserWarning):
    """The worktree lacks a submodule or LFS file, or has nothing that `paths` names."""
