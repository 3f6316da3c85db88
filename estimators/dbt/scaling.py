"""From what a node took and its two plans, to what it will take. Times are in seconds."""

import statistics
from collections.abc import Callable, Mapping, Sequence

_LONGEST_GUESS = 1.0  # of a fixed time, where no view shows it
_SAMPLE = 15  # nodes, whose plans give the project's rate
_BULK = 0.9  # of the time, which the nodes that are sampled take together


def fixed_time(views: Sequence[float], others: Sequence[float]) -> float:
    """What a node takes with no data to handle. Creating a view is only that."""
    if views:
        return statistics.median_low(views)  # the first node of a run also warms dbt up
    return min(min(others, default=0) / 2, _LONGEST_GUESS)


def variable_time(took: float, fixed: float) -> float:
    """The part that the data takes. It is at least a tenth, as the fixed time is only a median."""
    return max(took - fixed, took / 10)


def sample(variable: Mapping[str, float]) -> list[str]:
    """Nodes to take the rate from, evenly spaced. The quickest would give only noise."""
    bulk, left = [], _BULK * sum(variable.values())
    for key in sorted(variable, key=lambda key: (-variable[key], key)):
        if left > 0:
            bulk.append(key)
        left -= variable[key]
    count = min(len(bulk), _SAMPLE)
    return [bulk[len(bulk) * (2 * at + 1) // (2 * count)] for at in range(count)]


def scaled(
    took: float, fixed: float, before: float, now: float, rate: Callable[[], float]
) -> float:
    """The part of `took` above the fixed time, scaled from the plan `before` to the plan `now`.

    `rate` gives the project's seconds for a unit of plan, and is called only if it is needed.
    """
    if now == before:
        return took
    if not before:
        return took + rate() * now
    variable = variable_time(took, fixed)
    if variable < fixed and now > 2 * before:  # too quick to show its own rate, but for a bound
        variable = min(rate() * before, took)
    return took + variable * (now / before - 1)
