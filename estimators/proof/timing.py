"""How much time a change saves, and whether that is more than noise."""

import contextlib
import statistics
from collections.abc import Callable, Mapping, Sequence

from kapso_cost.estimators.proof.scratch import Cost
from kapso_cost.estimators.sql.planning.running import OverLimit

Run = Callable[[bool], Cost]
"""Gives the cost of an item's first run at one ref or, if it is told to repeat, of another."""

PRICED_REPEATS = 3
_MOST_ROUNDS = 7
_REPEAT_SECONDS = 1.5  # of the warehouse's time, for runs whose result is already clear
_LEAST_SHARE = 0.05
_NOISE_OF_ONE_ROUND = 0.3
_LEAST_SECONDS, _JITTER = 0.001, 0.05  # the smallest gap that counts, and that of one round


def rounds(
    runs: Mapping[tuple[int, str], Run], may_repeat: Callable[[float, bool], bool]
) -> list[dict[tuple[int, str], Cost]]:
    """The costs of each round, by side and item. The refs take turns to go first.

    `may_repeat` takes the cost of a round, and whether the proof's price covers another.
    """
    done = [{key: run(False) for key, run in runs.items()}]
    amount = sum(cost.amount for cost in done[0].values())
    with contextlib.suppress(OverLimit):
        while _needs_another(done) and may_repeat(amount, len(done) <= PRICED_REPEATS):
            order = sorted(runs, key=lambda key: (key[1], (key[0] + len(done)) % 2))
            done.append({key: runs[key](True) for key in order})
    return done


def saving(base: Sequence[float], head: Sequence[float]) -> float | None:
    """The share of the base's time that is saved, from each ref's rounds. None if it may be noise.

    Every round of one ref must beat every round of the other by a margin, which is wider with fewer
    rounds. A busy machine only adds time, so the slowest of five rounds or more is left out, and so
    is the slower half of a ref that is twice as quick.
    """
    count = len(base)
    fast, slow = sorted([sorted(base), sorted(head)], key=statistics.median)
    is_far_ahead = 2 * fast[count // 2] < slow[0]
    slowest = fast[count // 2] if is_far_ahead else fast[-1 - (count >= 5)]
    margin = max(_LEAST_SHARE, _NOISE_OF_ONE_ROUND / count) * slow[0]
    if slow[0] - slowest <= max(margin, _LEAST_SECONDS, _JITTER / count**3) or not min(base):
        return None
    return 1 - statistics.median(head) / statistics.median(base)


def totals(done: Sequence[Mapping[tuple[int, str], Cost]], side: int) -> list[float]:
    return [sum(cost.seconds for (s, _), cost in each.items() if s == side) for each in done]


def _needs_another(done: Sequence[Mapping[tuple[int, str], Cost]]) -> bool:
    """Short runs are repeated. Long ones are too, twice, if they hint at a saving or a rise."""
    base, head = totals(done, 0), totals(done, 1)
    if len(done) >= _MOST_ROUNDS or not min(base):
        return False
    is_short = len(done) * (min(base) + min(head)) < _REPEAT_SECONDS
    hints = abs(1 - min(head) / min(base)) > 2 * _LEAST_SHARE and saving(base, head) is None
    return is_short or (hints and len(done) < PRICED_REPEATS)
