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
    """The rows that each operator puts out, or the pairs that it compares, in all."""
    handled: list[float] = []

    def source_rows(name: str, details: Mapping[str, str]) -> float:
        if (table := details.get("Table", "").replace('"', "")) in table_sizes:
            return table_sizes[table]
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
        if not inputs:
            rows = (stated or source_rows(name, details)) * share
        elif name == "CROSS_PRODUCT":
            rows = math.prod(inputs)
        elif stated and share == 1:
            rows = stated
        else:
            rows = (sum(inputs) if name == "UNION" else max(inputs)) * share
            if (limit := details.get("Limit", "")).isdecimal():
                rows = min(rows, int(limit))
        handled.append(math.prod(inputs) if name in _EVERY_PAIR else rows)
        return rows

    for operator in plan:
        output(operator)
    return float(round(math.fsum(handled)))


def _share(sample_method: str) -> float:
    percent = re.search(r"([\d.e-]+)%", sample_method)
    return float(percent[1]) / 100 if percent else 1.0
