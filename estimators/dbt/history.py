"""What each node really took, how often it ran, and how that has moved."""

import collections
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kapso_cost.estimators.dbt.run_results import COMMANDS, Invocation, files_in, invocations

_DAY = 86_400
_WEEK, _MONTH = 7 * _DAY, 30 * _DAY
_RECENT = 10  # runs of a node, whose median is its time
_AT_EACH_END = 5  # runs of a node, which are compared for its trend
_STEADY = 3  # runs in a row, after which a new node is taken to be in every run of its job
_ALONE = 2  # times the longest later gap, after a run that stands alone
# The bytes that are read whole. The newest file of each job is read even past them.
_FOR_THE_MONTH, _FOR_THE_START = 8 * 2**20, 3 * 2**20
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(?:[ T][\d:.+]+)?")


@dataclass(frozen=True)
class Run:
    seconds: float
    code: str
    is_full_refresh: bool


class History:
    """The runs in a file, a folder or a glob. With `in_slots`, a second is one of a slot.

    Raises `ValueError` if a file is damaged, or if none has a usable run.
    """

    def __init__(self, place: Path, in_slots: bool = False) -> None:
        found = invocations(paths := files_in(place))
        newest = next((each for each in found if each.is_real), None)
        oldest = next((each for each in reversed(found) if each.is_real), None)
        if not newest or not oldest:
            raise _unusable(place, len(paths))
        span = _span(each.time for each in found if each.is_real)
        month = _jobs(each for each in found if each.time >= newest.time - _MONTH)
        start = _jobs(each for each in reversed(found) if each.time <= oldest.time + _WEEK)
        read = {e.path: e for e in (*_first(month, _FOR_THE_MONTH), *_first(start, _FOR_THE_START))}

        self.has_a_week = span >= _WEEK
        self._runs: dict[str, list[Run]] = collections.defaultdict(list)  # the newest first
        nodes_of = {}
        for each in sorted(read.values(), key=lambda each: -each.time):
            nodes_of[each.path], is_full = each.nodes(), bool(each.args.get("full_refresh"))
            for key, took in nodes_of[each.path].items():
                seconds = took.slot_seconds if in_slots else took.seconds
                self._runs[key].append(Run(seconds, took.code, is_full))
        if not self._runs:
            raise _unusable(place, len(paths))
        if in_slots and not any(run.seconds for runs in self._runs.values() for run in runs):
            raise ValueError(f"no run in the history {place} has BigQuery's slot_ms")

        self._a_month: dict[tuple[str, bool], float] = collections.defaultdict(float)
        for job in month if self.has_a_week else ():
            # The run at the start of the span is left out: eight daily runs span seven days.
            counted = [each for each in job if each.time > newest.time - span]
            seen = [nodes_of[each.path].keys() for each in counted if each.path in nodes_of]
            for key, share in _shares(seen):
                mode = key, bool(job[0].args.get("full_refresh"))
                self._a_month[mode] += share * len(counted) * _MONTH / span

    def seconds(self, key: str, full_refresh: bool | None) -> float | None:
        """The median of a node's recent runs: full refreshes, the others, or with None both."""
        runs = _of_present_sql(self._of(key, full_refresh)[:_RECENT])
        return _median(runs) if runs else None

    def runs_a_month(self, key: str, full_refresh: bool) -> float:
        return self._a_month.get((key, full_refresh), 0.0)

    def trend(self, key: str, full_refresh: bool | None) -> float | None:
        """From a node's first runs to its last, as a fraction. None if it has too few."""
        runs = self._of(key, full_refresh)
        if not (count := min(len(runs) // 2, _AT_EACH_END)):
            return None
        first = _median(runs[-count:])
        return _median(_of_present_sql(runs[:count])) / first - 1 if first else None

    def __contains__(self, key: str) -> bool:
        return key in self._runs

    def _of(self, key: str, full_refresh: bool | None) -> list[Run]:
        runs = self._runs.get(key, ())
        return [run for run in runs if full_refresh in (None, run.is_full_refresh)]


def _span(newest_first: Iterator[float]) -> float:
    """The seconds, up to a month, for which the history is taken to have every run.

    A run that stands alone at the start, like the one that `init` keeps, does not stretch that.
    Otherwise a week of production's runs would be spread over a month.
    """
    times = [next(newest_first)]
    while times[0] - times[-1] < _MONTH and (time := next(newest_first, None)) is not None:
        times.append(time)
    gaps = [later - earlier for later, earlier in itertools.pairwise(times)]
    while gaps and gaps[-1] > _ALONE * max(gaps[:-1], default=_MONTH / _ALONE):
        gaps.pop()
    return min(times[0] - times[len(gaps)], _MONTH)


def _jobs(found: Iterable[Invocation]) -> list[list[Invocation]]:
    jobs = collections.defaultdict(list)
    for each in found:
        if each.is_real:
            jobs[each.job].append(each)
    return list(jobs.values())


def _first(jobs: Sequence[Sequence[Invocation]], room: int) -> Iterator[Invocation]:
    """The first of each job, then the second of each, and so on until `room` bytes are used."""
    for turn in itertools.zip_longest(*jobs):
        for each in filter(None, turn):
            room -= each.size
            yield each
        if room <= 0:
            return


def _shares(newest_first: Sequence[Iterable[str]]) -> Iterator[tuple[str, float]]:
    """For each node, the share of a job's runs that it is in."""
    counts: collections.Counter[str] = collections.Counter()
    oldest = {}
    for age, keys in enumerate(newest_first, 1):
        counts.update(keys)
        oldest.update(dict.fromkeys(keys, age))
    for key, count in counts.items():
        yield key, 1 if count == oldest[key] >= _STEADY else count / len(newest_first)


def _of_present_sql(runs: Sequence[Run]) -> Sequence[Run]:
    """Those with the newest one's SQL. A date that keeps changing is a macro's, and no edit."""
    if len({run.code for run in runs}) <= 1:
        return runs
    present = _MOMENT.sub("", runs[0].code)
    alike = [run for run in runs if _MOMENT.sub("", run.code) == present]
    is_one_edit = len({run.code for run in alike}) == 2
    return [run for run in alike if run.code == runs[0].code] if is_one_edit else alike


def _median(runs: Sequence[Run]) -> float:
    return statistics.median(run.seconds for run in runs)


def _unusable(place: Path, count: int) -> ValueError:
    if not count:
        return ValueError(f"the history {place} has no file; copy dbt's run_results.json there")
    return ValueError(
        f"the history {place} has no usable run; it needs a run_results.json of dbt 1.10 or later "
        f"in which a node succeeded, from one of these commands: {', '.join(COMMANDS)}"
    )
