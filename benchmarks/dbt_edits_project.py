"""A small shop in dbt, and edits to it such as pull requests make."""

import json
import re

ROWS = {"duckdb": 2_000_000, "postgres": 400_000}
SOURCES = """
    CREATE TABLE raw_orders AS
    SELECT n AS id, (n * 7919::bigint) % ({rows} / 20)::int AS customer_id, n % 500 AS product_id,
        DATE '2024-01-01' + (n * 730::bigint / {rows})::int AS day, (n % 97) * 1.5::float AS amount,
        CASE WHEN n % 10 = 0 THEN 'returned' ELSE 'paid' END AS status, md5(n::text) AS remark
    FROM generate_series(1, {rows}) AS s(n);
    CREATE TABLE raw_customers AS
    SELECT n AS customer_id, n % 20 AS region FROM generate_series(0, ({rows} / 20)::int) AS s(n);
    CREATE TABLE raw_products AS
    SELECT n AS product_id, n % 12 AS category FROM generate_series(0, 499) AS s(n)
"""
COLUMNS = "id, customer_id, product_id, day, amount, status"
STAGED = f"select {COLUMNS} from raw_orders"
RECENT = f"{STAGED} where day >= date '2025-07-01'"
ORDERS = "select o.*, c.region from @stg_orders o join raw_customers c using (customer_id)"
DAILY = "select day, region, sum(amount) as amount from @orders group by 1, 2"
MONTHLY = "select date_trunc('month', day) as month, sum(amount) as amount from {} group by 1"
VALUES = "select customer_id, sum(amount) as amount, count(*) as orders from @orders group by 1"
RANKED = (
    "select id, rank() over (partition by customer_id order by amount, id) as place from @orders"
)
NEW = "{{% if is_incremental() %}} where day >= date '{}' {{% endif %}}"
HISTORY = f"{STAGED} {NEW.format('2025-12-01')}"
LOOKUPS = " union all ".join(f"select amount from @archive where id = {n}000" for n in range(1, 9))
PAIRS = "select a.customer_id, count(*) as pairs from @orders a join @orders b on {} group by 1"
TWICE = """{% materialization twice, default %}{% call statement('main') %}
    drop table if exists {{ this }}; create table {{ this }} as {{ sql }};
    delete from {{ this }}; insert into {{ this }} {{ sql }}
{% endcall %}{% do adapter.commit() %}{{ return({'relations': [this]}) }}{% endmaterialization %}"""


def view(sql):
    return sql, {"materialized": "view"}


def table(sql, **config):
    return sql, {"materialized": "table", "post_hook": ["analyze {{ this }}"], **config}


def incremental(sql, **config):
    return sql, {"materialized": "incremental", **config}


MODELS = {
    "stg_orders": view(RECENT),
    "orders": table(ORDERS),
    "daily": table(DAILY),
    "monthly": table(MONTHLY.format("@orders")),
    "customers": table(VALUES),
    "ranked": table(RANKED),
    "categories": table(
        "select category, count(distinct customer_id) as buyers from @orders "
        "join raw_products using (product_id) group by 1"
    ),
    "history": incremental(HISTORY, unique_key="id"),
    "archive": table(STAGED, indexes=[{"columns": ["id"]}]),
    "lookups": table(LOOKUPS),
}
EDITS = {
    "drop the staging filter": {"stg_orders": view(STAGED)},
    "widen the staging filter": {"stg_orders": view(RECENT.replace("2025-07", "2024-07"))},
    "narrow the staging filter": {"stg_orders": view(RECENT.replace("2025-07", "2025-12"))},
    "add a selective filter": {"stg_orders": view(f"{RECENT} and product_id = 7")},
    "keep one status": {"stg_orders": view(f"{RECENT} and status = 'returned'")},
    "a DISTINCT in staging": {"stg_orders": view(RECENT.replace("select", "select distinct"))},
    "staging as a table": {"stg_orders": table(RECENT)},
    "union the source with itself": {"stg_orders": view(f"{RECENT} union all {RECENT}")},
    "carry a wide column": {"stg_orders": view(RECENT.replace("status", "status, remark"))},
    "orders as a view": {"orders": view(ORDERS)},
    "orders as ephemeral": {"orders": (ORDERS, {"materialized": "ephemeral"})},
    "a join that fans out": {"orders": table(f"{ORDERS} cross join generate_series(1, 3) g(n)")},
    "sort a table": {"daily": table("select * from @orders order by amount, id")},
    "group by more keys": {"daily": table(DAILY.replace("region,", "customer_id as region,"))},
    "read the source again": {"monthly": table(MONTHLY.format("raw_orders"))},
    "reuse a rollup": {"monthly": table(MONTHLY.format("@daily"))},
    "monthly as a view": {"monthly": view(MONTHLY.format("@orders"))},
    "count distinct": {"customers": table(VALUES.replace("count(*)", "count(distinct day)"))},
    "a self-join": {"customers": table(PAIRS.format("a.customer_id = b.customer_id"))},
    "a self-join with a range": {
        "customers": table(PAIRS.format("a.customer_id = b.customer_id and a.id < b.id"))
    },
    "filter before grouping": {
        "customers": table(VALUES.replace("group", "where region = 1 group"))
    },
    "drop a window": {"ranked": table("select id, amount as place from @orders")},
    "add a window": {
        "ranked": table(
            RANKED.replace(" from", ", sum(amount) over (order by day, id) as sum from")
        )
    },
    "rank one region": {"ranked": table(f"{RANKED} where region = 1")},
    "drop a DISTINCT": {"categories": table(MODELS["categories"][0].replace("distinct ", ""))},
    "a custom materialization": {"ranked": (RANKED, {"materialized": "twice"})},
    "an updating post-hook": {
        "ranked": table(RANKED, post_hook=["update {{ this }} set place = place + 1"] * 3)
    },
    "a macro that queries": {
        "monthly": table(
            "{% do run_query('select count(distinct remark) from raw_orders') %}"
            + MONTHLY.format("@orders")
        )
    },
    "lose is_incremental()": {"history": incremental(STAGED, unique_key="id")},
    "a longer lookback": {
        "history": incremental(f"{STAGED} {NEW.format('2025-01-01')}", unique_key="id")
    },
    "append, with no key": {"history": incremental(HISTORY)},
    "incremental as a table": {"history": table(STAGED)},
    "table as incremental": {"archive": incremental(HISTORY, indexes=[{"columns": ["id"]}])},
    "drop an index": {"archive": table(STAGED)},
    "add three indexes": {
        "archive": table(
            STAGED, indexes=[{"columns": [c]} for c in ("id", "day", "amount", "status")]
        )
    },
    "a lookup that cannot use its index": {"lookups": table(LOOKUPS.replace("id =", "abs(id) ="))},
}


def files_of():
    """The project's files, and each edit's."""
    files = {"dbt_project.yml": "{name: shop, profile: shop}", "macros/twice.sql": TWICE}
    return files | _written(MODELS), {name: _written(edit) for name, edit in EDITS.items()}


def load(warehouse):
    warehouse.execute(SOURCES.format(rows=ROWS[warehouse.kind]))


def _written(models):
    """`@name` stands for a `ref`."""
    return {
        f"models/{name}.sql": f"{{{{ config({json.dumps(config)}) }}}}\n"
        + re.sub(r"@(\w+)", r"{{ ref('\1') }}", sql)
        for name, (sql, config) in models.items()
    }
