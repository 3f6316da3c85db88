"""How many edits that save money on DataRecce/dbt-tpch `verify` proves.

Give it a clone in which `dbt deps`, `dbt run` and `kapso-cost init` have been run. It edits the
working copy, and puts each file back.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from pathlib import Path

from harness import table

APPEND_ONLY = "--append-only"
MONTH = "date_trunc('month', order_date)"


def swapped(*pairs):
    """Each pattern, in which a space stands for any white space, and what takes its place."""

    def edit(sql):
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            sql, count = re.subn(old.replace(" ", r"\s+"), new, sql, flags=re.DOTALL)
            assert count, old
        return sql

    return edit


def configured(**settings):
    return lambda sql: f"{sql}\n{{{{ config({settings}) }}}}"


def unsorted(sql):
    return sql.rpartition("order by")[0]


def incremental(key, since, before):
    later = f"{{% if is_incremental() %}} where {since} {{% endif %}}\n{before}"
    keyed = configured(materialized="incremental", unique_key=key)
    return lambda sql: keyed(later.join(sql.rsplit(before, 1)))


def last(column, lookback=""):
    return f"(select max({column}) {lookback} from {{{{ this }}}})"


LATELY = f"order_date >= {last('order_date', '- 3')}"
DISTINCT_ORDERS = swapped(r"count\(distinct (\w\.)?order_key\)", "count(*)")
NTILE = r"ntile\(4\) over \(order by ps.avg_monthly_units\) ="

# The kind of edit, the model, the edit, and the flags that an engineer would give.
EDITS = [
    ("Drop a sort", "ods/orders_items", unsorted),
    ("Drop a sort", "wh/fct_orders_items", unsorted),
    ("Drop a sort", "wh/fct_orders", unsorted),
    ("Incremental", "ods/orders", incremental("order_key", LATELY, "order by"), APPEND_ONLY),
    (
        "Incremental",
        "ods/orders_items",
        # Its items arrive as they are shipped, by the project's `event_time`: up to 121 days later.
        incremental("order_item_key", LATELY.replace("- 3", "- 125"), "order by"),
        APPEND_ONLY,
    ),
    (
        "Incremental",
        "metrics/metrics_daily_revenue",
        incremental("order_date", LATELY, "group by"),
        APPEND_ONLY,
    ),
    (
        "Incremental",
        "metrics/metrics_monthly_orders",
        incremental("order_month", f"order_date >= {last('order_month')}", "group by"),
        APPEND_ONLY,
    ),
    ("Drop a DISTINCT", "metrics/metrics_daily_revenue", DISTINCT_ORDERS),
    ("Drop a DISTINCT", "reports/order_status_funnel", DISTINCT_ORDERS),
    ("Drop a DISTINCT", "intermediate/int_market_basket", DISTINCT_ORDERS),
    ("View to table", "intermediate/int_customer_orders_summary", configured(materialized="table")),
    ("Table to view", "ods/orders", configured(materialized="view")),
    ("Table to view", "reports/inventory_turnover", configured(materialized="view")),
    (
        "Read a sibling's totals",
        "reports/monthly_revenue_kpis",
        swapped(
            r"select date_trunc.*?group by 1",
            "select * replace (round(avg_order_value, 2) as avg_order_value) "
            "from {{ ref('metrics_monthly_orders') }}",
        ),
    ),
    (
        "One scan for two",
        "reports/supplier_scorecard",
        swapped(
            r"avg_delay_days from .*?\), revenue as \( select supplier_key,",
            "avg_delay_days,",
            r"left join revenue r on s.supplier_key = r.supplier_key",
            "",
            r"\br\.",
            "d.",
        ),
    ),
    (
        "Drop a filter",
        "metrics/metrics_shipping_efficiency",
        swapped("where i.receipt_date is not null", ""),
    ),
    (
        "Drop unused work",
        "reports/regional_trade_balance",
        swapped(r", count\(distinct i.order_key\) as order_count", ""),
    ),
    (
        "Join after grouping",
        "metrics/metrics_top_parts_trending",
        swapped(
            r"p.part_name, p.part_type_name,",
            "",
            r"join \{\{ ref\('dim_part'\) \}\} p on i.part_key = p.part_key group by 1, 2, 3, 4",
            "group by 1, 2",
            "from ranked",
            "from ranked join {{ ref('dim_part') }} using (part_key)",
        ),
    ),
    (
        "A window for a join",
        "metrics/metrics_customer_retention",
        swapped(
            r"with customer_first_order as .*?\), monthly",
            "with monthly",
            "as orders_in_month",
            f"as orders_in_month, min({MONTH}) over (partition by o.customer_key) as cohort_month",
            r"customer_first_order cfo join monthly_orders mo on cfo.customer_key = mo.\w+",
            "monthly_orders mo",
            r"cfo\.",
            "mo.",
        ),
    ),
    (
        "Work a window out once",
        "reports/part_sales_velocity",
        swapped(NTILE, "velocity_quartile ="),
    ),
    (
        "A cheaper aggregate",
        "wh/rpt_pricing_summary",
        swapped(r"sum\(f.order_item_count\)", "count(*)"),
    ),
    (
        "Drop a column",
        "wh/fct_orders",
        swapped(r"o.order_clerk_name,", ""),
        "--accept=fct_orders",
    ),
    (
        "Drop a model",
        "intermediate/int_market_basket",
        lambda _: None,
        "--accept=int_market_basket",
    ),
]


def verified(clone, kind, model, edit, *flags):
    file, start = clone / f"models/{model}.sql", time.perf_counter()
    before = file.read_text()
    try:
        file.unlink() if (after := edit(before)) is None else file.write_text(after)
        program = Path(sys.executable).with_name("kapso-cost")
        command = [program, "verify", "--base=HEAD", "--uncommitted", "--cap=1e15", "--json"]
        done = subprocess.run([*command, *flags], cwd=clone, capture_output=True, text=True)
    finally:
        file.write_text(before)
    found = json.loads(done.stdout)
    refused = [each for each in found["items"] if each["status"] in ("differs", "unverifiable")]
    why = f"{refused[0]['name']}: {refused[0]['reason']}" if refused else found.get("error", "")
    saving = "" if found["saving"] is None else f"{found['saving']:.0%}"
    result = "proved" if found["same_results"] else why
    return [kind, file.stem, result, saving, f"{time.perf_counter() - start:.0f} s"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clone", type=Path)
    parser.add_argument("--only", type=int, nargs="+", default=range(len(EDITS)))
    given = parser.parse_args()
    rows = (verified(given.clone, *EDITS[number]) for number in given.only)
    table(["Edit", "Model", "Result", "Saving", "Time"], rows)


if __name__ == "__main__":
    main()
