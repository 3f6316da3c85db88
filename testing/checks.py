"""The one set of checks behind `kapso-cost check` and `assert_contract`."""

import json
import os
import shlex
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kapso_cost.contract import errors
from kapso_cost.contract.context import Estimator, NodeFields
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import clip, count, one_line, printable
from kapso_cost.contract.values import exact, require_non_negative
from kapso_cost.engine.core import Engine
from kapso_cost.engine.options import Options
from kapso_cost.engine.trial import ESTIMATOR, FACTS, Trial
from kapso_cost.runner import landlock
from kapso_cost.runner.loading import name_of

UNREADABLE = "unreadable-ref"
_CODES: dict[type[errors.KapsoCostError], str] = {
    errors.EstimatorImportError: "import",
    errors.EstimatorRaisedError: "raised",
    errors.CannotPriceError: "raised",
    errors.EstimatorTimeoutError: "timeout",
    errors.EstimatorMemoryError: "memory",
    errors.EstimatorCrashedError: "crashed",
    errors.InvalidEstimateError: "invalid-estimate",
}
_UNREPEATABLE = "not-repeatable"
_FLAGS = {
    "--unit": "unit",
    "--timeout": "timeout",
    "--memory": "memory_limit",
    "--parent-ref": "parent_ref",
    "--iteration": "iteration",
    "--goal": "goal",
}


@dataclass(frozen=True)
class Finding:
    """One failure or warning, with the command that reproduces it."""

    code: str
    ref: str
    message: str
    reproduce: str

    def __str__(self) -> str:
        details = textwrap.indent(f"{self.message}\nreproduce: {self.reproduce}", "    ")
        return printable(f"[{self.code}] {self.ref}\n{details}")


@dataclass(frozen=True)
class Confined:
    """Whether the estimator still works when it is confined. None if that was not tried."""

    works: bool | None
    reason: str = ""

    def __str__(self) -> str:
        verdict = {True: "works", False: "does not work", None: "not tried"}[self.works]
        return one_line(f"confined: {verdict}{self.reason and ': '}{self.reason}")


@dataclass(frozen=True)
class ContractReport:
    """All that the checks found about one estimator."""

    estimator: str
    refs: Sequence[str]
    failures: Sequence[Finding]
    warnings: Sequence[Finding]
    confined: Confined | None  # None if it was not asked for

    def __str__(self) -> str:
        counts = {"ref": self.refs, "failure": self.failures, "warning": self.warnings}
        tally = ", ".join(count(len(found), name) for name, found in counts.items())
        codes = {finding.code for finding in self.failures}
        verdict = (
            "breaks" if codes - {UNREADABLE} else "was not tried against" if codes else "keeps"
        )
        return "\n".join(
            [
                *(f"FAILED {finding}" for finding in self.failures),
                *(f"warning {finding}" for finding in self.warnings),
                *([str(self.confined)] if self.confined else []),
                f"{self.estimator} {verdict} the contract: {tally}",
            ]
        )

    def as_json(self) -> dict[str, object]:
        return {
            "estimator": self.estimator,
            "refs": list(self.refs),
            "passed": not self.failures,
            "failures": [vars(finding) for finding in self.failures],
            "warnings": [vars(finding) for finding in self.warnings],
            "confined": self.confined and vars(self.confined),
        }


def check(
    estimator: Estimator,
    repo: str | os.PathLike[str],
    refs: Iterable[str],
    options: Options,
    tolerance: float,
    *,
    try_confined: bool = False,
) -> ContractReport:
    """Run the estimator twice on each ref, and with `try_confined` once more, confined."""
    if isinstance(refs, str) or not (refs := list(refs)):
        raise ValueError(f"refs must be a list of one or more refs, not {refs!r}")
    tolerance = require_non_negative("tolerance", tolerance)
    failures, warnings, confined = [], [], []
    with Engine(repo) as engine:
        for ref in refs:
            trials = _run_twice(engine, estimator, ref, options)
            used = replace(options, paths=trials[0].observed("path") or options.paths)
            for code, message in _failures(trials, tolerance):
                repeated = [ref] * (2 if code == _UNREPEATABLE else 1)
                command = _command(estimator, repo, repeated, used)
                failures.append(Finding(code, ref, message, command))
            command = _command(estimator, repo, [ref], used)
            seen = dict(warning for trial in trials for warning in _warnings(trial))
            warnings += [Finding(code, ref, message, command) for code, message in seen.items()]
            if try_confined:
                confined.append(_try_confined(engine, estimator, trials[0], options, tolerance))
    worst = min(confined, key=lambda each: [False, None, True].index(each.works), default=None)
    return ContractReport(name_of(estimator), refs, failures, warnings, worst)


def _run_twice(
    engine: Engine, estimator: Estimator, ref: str, options: Options
) -> list[Trial[CostEstimate]]:
    try:
        with engine.pinned(ref, options) as pinned:
            first = engine.call(ESTIMATOR, estimator, ref, pinned, options)
            if not isinstance(first.result, CostEstimate):
                return [first]
            return [first, engine.call(ESTIMATOR, estimator, ref, pinned, options)]
    except errors.WorktreeError as error:
        return [Trial(ref, None, error)]


def _try_confined(
    engine: Engine,
    estimator: Estimator,
    usual: Trial[CostEstimate],
    options: Options,
    tolerance: float,
) -> Confined:
    """Compare a confined call with the `usual` one, which may itself have been confined."""
    trial = usual
    if options.writable is None:
        if not isinstance(usual.result, CostEstimate):
            return Confined(None, f"it gives no estimate at {usual.ref!r} anyway")
        if not landlock.is_supported():
            return Confined(None, landlock.why_unsupported())
        try:
            trial = engine.estimate(estimator, usual.ref, replace(options, writable=()))
        except errors.ConfigError as error:
            return Confined(None, str(error))
    if isinstance(trial.result, errors.EstimatorError):
        return Confined(False, trial.result.message)
    if not isinstance(trial.result, CostEstimate):
        return Confined(None, str(trial.result))
    rescues = dict(_recoveries(trial.result))
    if new := rescues.keys() - dict(_recoveries(usual.unwrap())).keys():
        return Confined(False, rescues[min(new)])
    if amounts := _difference(trial.result, usual.unwrap(), tolerance):
        return Confined(False, f"with and without confinement it gave {amounts}")
    return Confined(True)


def _failures(trials: Sequence[Trial[CostEstimate]], tolerance: float) -> Iterator[tuple[str, str]]:
    if isinstance(error := trials[-1].result, errors.KapsoCostError):
        yield _CODES.get(type(error), UNREADABLE), str(error)
        return
    if crashes := [crash for trial in trials for crash in trial.observed("crash")]:
        yield _CODES[errors.EstimatorCrashedError], crashes[0]  # though `isolated` recovered
        return
    if amounts := _difference(trials[0].unwrap(), trials[1].unwrap(), tolerance):
        yield _UNREPEATABLE, f"two runs on one commit gave {amounts}"


def _difference(first: CostEstimate, second: CostEstimate, tolerance: float) -> str | None:
    """Both amounts in words, if they differ by more than the tolerance."""
    low, high = sorted((exact(first.amount), exact(second.amount)))
    if first.unit != second.unit or high - low > exact(tolerance) * high:
        return f"{first.amount} {first.unit} and {second.amount} {second.unit}"
    return None


def _warnings(trial: Trial[CostEstimate]) -> Iterator[tuple[str, str]]:
    if paths := clip(", ".join(trial.observed("wrote")), 300):
        yield "wrote-in-worktree", f"it wrote to {paths}; that is discarded after the call"
    if names := clip(", ".join(trial.observed("left")), 300):
        yield "left-processes", f"it left {names} running; called directly, nothing would end that"
    if not isinstance(trial.result, CostEstimate):
        return
    metadata = json.dumps(trial.result.metadata)
    if any(json.dumps(path).strip('"') in metadata for path in trial.observed("worktree")):
        yield "worktree-in-metadata", "its metadata points into the worktree, which is gone"
    yield from ((kind, text) for kind, text in trial.observations if kind not in FACTS)
    yield from _recoveries(trial.result)


def _recoveries(estimate: CostEstimate) -> Iterator[tuple[str, str]]:
    """A warning for an estimate that `isolated` gave in place of a failure."""
    if isinstance(why := estimate.metadata.get("fallback"), dict) and "reason" in why:
        yield "used-fallback", f"the fallback answered, after {why['reason']}"
    if isinstance(why := estimate.metadata.get("refusal"), dict) and "reason" in why:
        yield "used-refusal", f"it gave the amount of refuse_at, after {why['reason']}"


def _command(
    estimator: Estimator, repo: str | os.PathLike[str], refs: Sequence[str], options: Options
) -> str:
    """The `try` command that repeats a call. It leaves `env` out, which may hold secrets."""
    words = ["kapso-cost", "try", name_of(estimator)]
    defaults = Options()
    for flag, name in _FLAGS.items():
        if (value := getattr(options, name)) != getattr(defaults, name):
            words += [flag, "none" if value is None else str(value)]
    if options.uncommitted:
        words.append("--uncommitted")
    if os.fspath(repo) != ".":
        words += ["--repo", os.fspath(repo)]
    if isinstance(options.node, NodeFields):
        words += ["--node", json.dumps(options.node)]
    if options.writable == ():
        words.append("--confine")
    repeated = {"--path": options.paths, "--writable": options.writable, "--ref": refs}
    for flag, values in repeated.items():
        words += [word for value in values or () for word in (flag, str(value))]
    return _import_prefix(estimator) + shlex.join(words)


def _import_prefix(estimator: Estimator) -> str:
    """The `PYTHONPATH=` that `try` needs to import an estimator which pytest found."""
    package = name_of(estimator).replace(":", ".").partition(".")[0]
    for folder in map(Path, sys.path):
        if (folder / f"{package}.py").exists() or (folder / package).is_dir():
            found_anyway = folder.resolve() == Path.cwd() or folder.name == "site-packages"
            return "" if found_anyway else f"PYTHONPATH={shlex.quote(str(folder))} "
    return ""
