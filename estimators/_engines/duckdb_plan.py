"""Adding up a DuckDB plan, whose figures have gaps.

CROSS_PRODUCT and UNION have no estimated cardinality, and whatever is near a
sample or a limit has "0". Neither means that there are no rows.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

Operator = Mapping[str, Any]

_EVERY_PAIR = {"CROSS_PRODUCT", "NESTED_LOOP_JOIN", "BLOCKWISE_NL_JOIN"}
_RESCANS = {"CTE_SCAN", "REC_CTE_SCAN", "DELIM_SCAN", "COLUMN_DATA_SCAN"}
_CONSTANTS = {"DUMMY_SCAN": 1, "EMPTY_RESULT": 0}


def rows_handled(plan: list[Operator], table_sizes: Mapping[str, int]) -> float:
    """The sum over operators of the rows put out, or if more, the rows read or pairs compared."""
    handled: list[float] = []

    def unstated(name: str) -> float:
        if name in _RESCANS:  # of something that was counted before it
            return max(handled, default=1)
        if name not in _CONSTANTS:
            raise ValueError(f"the plan does not say how many rows {name} gives")
        return _CONSTANTS[name]

    def output(operator: Operator) -> float:
        name, details = operator["name"].strip(), operator.get("extra_info", {})
        inputs = [output(child) for child in operator["children"]]
        stated = float(details.get("Estimated Cardinality", 0))
        share = _share(details.get("Sample Method", ""))
        work = math.prod(inputs) if name in _EVERY_PAIR else 0
        if (table := details.get("Table", "").replace('"', "")) in table_sizes:
            rows, work = (stated or table_sizes[table]) * share, table_sizes[table] * share
        elif not inputs:
            rows = stated or unstated(name)
        elif name == "CROSS_PRODUCT":
            rows = work
        elif stated and share == 1:
            rows = stated
        else:
            rows = (sum(inputs) if name == "UNION" else max(inputs)) * share
            if (limit := details.get("Limit", "")).isdecimal():
                rows = min(rows, int(limit))
        handled.append(max(rows, work))
        return rows

    for operator in plan:
        output(operator)
    return float(round(math.fsum(handled)))


def _share(sample_method: str) -> float:
    percent = re.search(r"([\d.e-]+)%", sample_method)
    return float(percent[1]) / 100 if percent else 1.0
