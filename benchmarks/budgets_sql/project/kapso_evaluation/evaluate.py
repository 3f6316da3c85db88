"""Run query.sql, and print its accuracy and the rows that DuckDB's profile says it handled."""

import json
import sys
from pathlib import Path

import duckdb

# As DuckDB 2 names them, and then 1.5.
ROWS = ("intermediate_rows", "rows_scanned", "operator_cardinality", "operator_rows_scanned")


def rows_handled(operators):
    """Each operator's output, or what a scan had to read for it."""
    return sum(
        max(each.get(key, 0) for key in ROWS) + rows_handled(each.get("children", []))
        for each in operators
    )


with duckdb.connect(sys.argv[1], read_only=True) as connection:
    truth = dict(connection.execute("FROM revenue").fetchall())
    connection.execute("SET threads = 1")  # or a seeded sample would differ from run to run
    connection.execute("PRAGMA enable_profiling = 'no_output'")
    answer = dict(connection.execute(Path("query.sql").read_text()).fetchall())
    profile = json.loads(connection.get_profiling_information())
    operators = profile.get("operator") or profile["children"]

errors = [abs(answer.get(region, 0) / revenue - 1) for region, revenue in truth.items()]
score = max(0, 1 - sum(errors) / len(errors))
manifest = {"score": round(score, 4), "cost": f"{rows_handled(operators) / 1e6} million rows"}
print("KAPSO_EVAL_MANIFEST", json.dumps(manifest))
