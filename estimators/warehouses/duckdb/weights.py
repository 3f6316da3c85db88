"""What the operators of a DuckDB plan cost, where a sorted row is not the same as a scanned one."""

import math
import re
from collections.abc import Iterator

from kapso_cost.estimators.warehouses.duckdb.plan import EVERY_PAIR, Step

# About nanoseconds of one core. `benchmarks/accuracy.py --fit` works them out.
WEIGHTS = {
    "row": 2.1,
    "scanned value": 2.0,
    "text call": 41.0,
    "collected value": 25.0,
    "hashed key": 1.8,
    "group": 59.0,
    "built row": 25.0,
    "probed row": 0.54,
    "joined row": 4.7,
    "pair": 2.0,
    "sort comparison": 2.7,
    "window comparison": 7.6,
}

_TEXT_CALL = re.compile(
    r"~~|\|\||\b(regexp_\w+|md5\w*|sha\d+|upper|lower|replace|substr\w*|\w*split\w*|concat\w*"
    r"|contains|\w*trim|str[fp]time|json\w*)\"?\("
)
# Such an aggregate keeps its values, and not just a running total.
_COLLECTS = re.compile(r"DISTINCT|ORDER BY|quantile|median|mode|list|_agg\b|histogram")
_EXPRESSIONS = ("Projections", "Filters", "Expression", "Conditions")


def weighted_rows(plan: Step) -> float:
    return math.fsum(WEIGHTS[unit] * count for step in plan.walk() for unit, count in _units(step))


def _units(step: Step) -> Iterator[tuple[str, float]]:
    sizes = [each.rows for each in step.inputs]
    taken = step.work or sum(sizes) or step.rows
    expressions = " ".join(text for key in _EXPRESSIONS for text in step.listed(key))
    yield "row", step.rows
    yield "text call", taken * len(_TEXT_CALL.findall(expressions))
    yield (
        "collected value",
        taken * sum(bool(_COLLECTS.search(a)) for a in step.listed("Aggregates")),
    )
    if not sizes:
        yield "scanned value", taken * len(step.listed("Projections") + step.listed("Filters"))
    elif step.name in EVERY_PAIR:
        yield "pair", step.work
    elif step.name == "HASH_GROUP_BY":
        yield from [("hashed key", taken * len(step.listed("Groups"))), ("group", step.rows)]
    elif step.name.endswith("_JOIN") and "DELIM" not in step.name:
        yield from [("probed row", sizes[0]), ("built row", sizes[-1]), ("joined row", step.rows)]
    elif step.name == "ORDER_BY":
        yield "sort comparison", taken * math.log2(taken + 1)
    elif step.name == "WINDOW":
        yield "window comparison", taken * math.log2(taken + 1)
