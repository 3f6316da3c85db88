"""Edits to a clone of DataRecce/dbt-tpch, after `dbt deps`. Its data needs tpchgen-cli."""

import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import yaml

SCALES = {"duckdb": 0.1, "postgres": 0.02}
ANALYZE = "{{ '' if model.config.materialized == 'view' else 'analyze ' ~ this }}"
LATELY = "{% if is_incremental() %} where order_date >= date '1998-07-01' {% endif %}"
PAIRS = """
    select a.part_key, b.part_key as other_part_key, count(distinct a.order_key) as orders
    from {{ ref('fct_orders_items') }} a join {{ ref('fct_orders_items') }} b
        on a.order_key = b.order_key and a.part_key <> b.part_key
    group by 1, 2
"""
BY_MODE = """
    select ship_mode_name, sum(quantity) as quantity from {{ ref('fct_orders_items') }} group by 1
"""
RUNNING = ", sum(net_item_sales_amount) over (partition by customer_key order by order_date) as ytd"


def configured(**settings):
    return lambda sql: f"{sql}\n{{{{ config({settings}) }}}}"


def swapped(old, new):
    def edit(sql):
        assert old in sql, old
        return sql.replace(old, new)

    return edit


def unsorted(sql):
    return sql.rpartition("order by")[0]


def incremental(sql):
    keyed = configured(materialized="incremental", unique_key="order_item_key")
    return keyed(f"{unsorted(sql)} {LATELY} order by order_date")


EDITS = {
    "a table becomes incremental": ("ods/orders_items", incremental),
    "a fact table becomes incremental": ("wh/fct_orders_items", incremental),
    "a new self-join": ("reports/bought_together", lambda _: PAIRS),
    "a new small rollup": ("reports/quantity_by_mode", lambda _: BY_MODE),
    "keep the last two years": (
        "base/base_orders",
        lambda sql: f"{sql} where o_orderdate >= date '1996-08-01'",
    ),
    "drop a sort": ("wh/fct_orders", unsorted),
    "add a window": ("wh/fct_orders", swapped("f.*,", f"f.*{RUNNING},")),
    "a wide view as a table": (
        "intermediate/int_order_items_enriched",
        configured(materialized="table"),
    ),
    "a self-joining view as a table": (
        "intermediate/int_market_basket",
        configured(materialized="table"),
    ),
    "a report as a view": ("reports/supplier_scorecard", configured(materialized="view")),
    "drop three DISTINCTs": ("reports/supplier_scorecard", swapped("count(distinct ", "count(")),
    "read the items, not the orders": (
        "metrics/metrics_daily_revenue",
        swapped("fct_orders", "fct_orders_items"),
    ),
}


def files_of(clone):
    """The project's files, and each edit's."""
    paths = [*clone.glob("package*.yml")]
    for folder in ("models", "macros", "dbt_packages"):
        paths += [path for path in (clone / folder).rglob("*") if path.suffix in (".sql", ".yml")]
    files = {str(path.relative_to(clone)): path.read_text() for path in paths}
    settings = yaml.safe_load((clone / "dbt_project.yml").read_text()) | {"profile": "shop"}
    settings["models"]["dbt_tpch"]["+post-hook"] = ANALYZE  # or plans would wait on autovacuum
    edits = {
        name: {f"models/{model}.sql": edit(files.get(f"models/{model}.sql"))}
        for name, (model, edit) in EDITS.items()
    }
    return files | {"dbt_project.yml": yaml.dump(settings)}, edits


def load(warehouse):
    warehouse.execute("CREATE SCHEMA raw")
    with tempfile.TemporaryDirectory() as folder:
        program, scale = Path(sys.executable).with_name("tpchgen-cli"), SCALES[warehouse.kind]
        subprocess.run([program, "parquet", f"-s{scale}", f"-o{folder}"], check=True)
        for file in Path(folder).glob("*.parquet"):
            rows = duckdb.read_parquet(str(file))
            columns = ", ".join(f"{n} {t}" for n, t in zip(rows.columns, rows.types, strict=True))
            rows.write_csv(f"{file}.csv", header=False)
            warehouse.execute(f"CREATE TABLE raw.{file.stem} ({columns})")
            warehouse.copy(f"raw.{file.stem}", Path(f"{file}.csv"))
