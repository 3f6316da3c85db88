"""Stands in for a coding agent: a typo, then a wrong rewrite, then a right one."""

import os
from pathlib import Path

MODEL = """\
select region, sum({column}) as revenue
from {{{{ ref('daily_revenue') }}}}
{where}group by region
"""
TURNS = [
    ("Add up the daily revenue, and not every order", "amount", ""),
    ("Use the right column, and skip early days", "revenue", "where ordered_on > '2025-10-01'\n"),
    ("Add up all of the daily revenue", "revenue", ""),
]

idea, column, where = TURNS[int(os.environ["KAPSO_ITERATION"]) - 1]
Path("models/marts/region_revenue.sql").write_text(MODEL.format(column=column, where=where))
print(idea)
