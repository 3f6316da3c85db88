"""The real dbt with its own BigQuery and Snowflake adapters, pointed at our servers."""

import contextlib

import pytest

from clouds import GIB, PASSWORD
from dbt_projects import model, notes_on, profile, project, ref, require_adapter, table, view
from kapso_cost import estimate_in_worktree
from kapso_cost.estimators import Dbt, Snowflake
from kapso_cost.estimators.dbt.node_run import NodeRun
from kapso_cost.estimators.dbt.queries import Queries
from kapso_cost.estimators.sql.overlay.entries import Overlay
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.planning.rewriting import Rewriter
from kapso_cost.estimators.sql.reading.routines import Routines
from support import branch, init

pytestmark = pytest.mark.heavy

NEXT_RUN = (
    "select id from {% if is_incremental() %} sales.users {% else %} sales.events {% endif %}"
)
DOCS = {"relation": True, "columns": True}
ASKING = """
    select id from sales.users where id <
        {{ run_query("select max(id) from sales.users")[0][0] if execute }}
"""
IF_THERE = """
    select id from sales.{{ 'users' if adapter.check_schema_exists('%s', '%s') else 'events' }}
"""
BILLED = "{% do log(results | sum(attribute='adapter_response.bytes_billed') if execute) %}"
MAIN = {
    **project(),
    **view("staged", "select id from sales.users"),
    **table("facts", f"select id from {ref('staged')}"),
    **table("report", f"select id from {ref('facts')}"),
    **table("daily", f"select id from {ref('facts')}"),
    **model("merged", "incremental", NEXT_RUN, unique_key="id"),
    **table("mended", "{% do run_query('delete from sales.events') %} select id from sales.users"),
}
CANDIDATE = {
    **view("staged", "select id, day from sales.events"),
    **table("facts", f"select id, day from {ref('staged')}"),
    **table("daily", f"select day from {ref('facts')}"),
    **table(
        "fresh", "select id from sales.users", post_hook="delete from sales.users where id = 1"
    ),
    **table("fresher", f"select id from {ref('fresh')}"),
    **table(
        "mended", "select id from sales.users", grants={"select": ["analyst"]}, persist_docs=DOCS
    ),
    **table("asking", ASKING),
    **table("finding", IF_THERE % ("lake", "raw")),
    **table("missing", IF_THERE % ("lake", "sales")),
    **model(
        "extended",
        "incremental",
        "select id, 1 as more from sales.users",
        on_schema_change="sync_all_columns",
    ),
    **table("seeded", f"select id from {ref('codes')}"),
    "seeds/codes.csv": "id\n1\n2\n",
    "models/tests.yml": {
        "models": [{"name": "fresh", "columns": [{"name": "id", "data_tests": ["unique"]}]}]
    },
}
BY_DAY = {"field": "day", "data_type": "date"}
OVERWRITING = {"incremental_strategy": "insert_overwrite", "partition_by": BY_DAY}
NEW_DAYS = """
    select id, day from sales.parted
    {% if is_incremental() %} where day >= _dbt_max_partition {% endif %}
"""
ONE_DAY = f"select id from {ref('days')} where day = '2026-01-01'"
STORED = {"facts": 2, "report": 3, "daily": 4, "merged": 5, "mended": 6, "extended": 7}


def on_bigquery(server):
    """Returns the target, each ref's own models, and how many GiB a unit is."""
    partitioned = "PARTITION BY day OPTIONS (require_partition_filter=true) AS SELECT * FROM events"
    for name in ("parted", "days", "kept", "overwritten", "copied"):
        server.execute(f"CREATE TABLE {name} {partitioned}", size=8 * GIB)
    for name in ("one_day", "kept_day"):
        server.execute(f"CREATE TABLE {name} AS SELECT 1 AS id")
    endpoint = f"http://127.0.0.1:{server.server_port}"
    output = {"method": "oauth-secrets", "token": PASSWORD, "api_endpoint": endpoint}
    rows = "select id, day from sales.events"
    main = {
        **table("days", rows, partition_by=BY_DAY, require_partition_filter=True),
        **table("one_day", ONE_DAY),
        **table("kept", rows, partition_by=BY_DAY),
        **table("kept_day", ONE_DAY.replace("days", "kept")),
        **model(
            "overwritten", "incremental", NEW_DAYS, require_partition_filter=True, **OVERWRITING
        ),
    }
    copying = OVERWRITING | {"partition_by": BY_DAY | {"copy_partitions": True}}
    candidate = {
        **table("days", rows, reservation="other"),
        **table("kept", f"{rows} where id > 0", partition_by=BY_DAY),
        **model("copied", "incremental", rows, **copying),
        **project(**{"on-run-end": BILLED}),
    }
    return {"type": "bigquery", "project": "shop", "dataset": "sales", **output}, main, candidate


def on_snowflake(server):
    output = {"type": "snowflake", "database": "shop", "schema": "sales", **server.settings}
    server.execute("CREATE ICEBERG TABLE frozen AS SELECT 1 AS id")
    iceberg = {"table_format": "iceberg", "external_volume": "lake"}
    dynamic = {"target_lag": "1 minute", "snowflake_warehouse": "big"}
    candidate = table(
        "days",
        "select id from sales.users",
        snowflake_warehouse="big",
        query_tag="a",
        cluster_by=["id"],
        automatic_clustering=True,
    )
    return (
        output,
        model("frozen", "incremental", NEXT_RUN, **iceberg),
        candidate | model("dynamic", "dynamic_table", "select id from sales.users", **dynamic),
    )


@pytest.mark.parametrize("set_up", [on_bigquery, on_snowflake])
def test_a_branch_is_priced_on_a_stale_warehouse(request, tmp_path, set_up):
    server = request.getfixturevalue(platform := set_up.__name__.removeprefix("on_"))
    require_adapter(platform)
    for name, size in STORED.items():
        server.execute(f"CREATE TABLE {name} AS SELECT 1 AS id", size=size * GIB)
    server.execute("CREATE TABLE lake.raw.files AS SELECT 1 AS id")
    server.execute("CREATE VIEW staged AS SELECT id FROM shop.sales.users")
    output, main, candidate = set_up(server)
    repo = init(tmp_path / "repo", MAIN | main | profile(**output))
    branch(repo, "candidate", CANDIDATE | candidate)

    estimator = Dbt(command="build", query_limit=1)
    estimate = estimate_in_worktree(estimator, repo=repo, ref="candidate", timeout=150)
    figures = estimate.metadata["bytes_billed" if platform == "bigquery" else "bytes_assigned"]
    found = {name: figure / GIB for name, figure in figures.items()}
    expected = {
        "staged": 0,
        "facts": 1024,  # through the changed view
        "report": 2,  # the stored `facts`
        "daily": 1024,  # which lacks the column
        "fresh": 1 + 1,  # and its hook
        "fresher": 1,
        "unique_fresh_id": 1,
        "merged": 1 + 5,  # the next run, and its own table
        "mended": 1,
        "asking": 1 + 1,  # and its macro's query
        "finding": 1,  # a schema of another database
        "missing": 1024,
        "codes": 0,
        "seeded": 0,
    }
    assert {name: found[name] for name in expected} == expected
    assert found["extended"] >= 1
    assert "reads facts at its stored size" in notes_on(estimate, "report").lower()
    assert "reads fresh through its query" in notes_on(estimate, "fresher").lower()
    assert PASSWORD not in repr(estimate)
    [ran] = [each for each in server.ran() if "SCHEMATA" not in str(each)]
    assert "select max(id) from" in str(ran)
    assert not [
        sql for sql in server.statements if "delete from sales.events" in sql or "big" in sql
    ]
    if platform == "bigquery":
        assert {method for method, _ in server.requests} == {"GET", "POST"}
        assert all(path.endswith("/jobs") for method, path in server.requests if method == "POST")
        assert (estimate.unit, estimate.metadata["spent_on_pricing"]) == ("usd", 6.25 / 1024)
        assert found["one_day"] == 8  # and not the quarter that the stored partitions would leave
        assert found["kept_day"] == 8 / 4
        assert "read unpruned" in notes_on(estimate, "one_day")
        assert "reservation is new" in notes_on(estimate, "days")
        assert found["overwritten"] >= 8 + 8
        assert found["copied"] >= 1024
    else:
        assert (estimate.unit, estimate.metadata["breakdown"]["dynamic"]) == ("GiB", 1)
        assert "snowflake_warehouse is new" in notes_on(estimate, "days")
        assert found["frozen"] == 1  # its next run
        assert "target_lag is new" in notes_on(estimate, "dynamic")


def test_a_schema_is_listed_from_its_own_database(snowflake):
    snowflake.execute("CREATE TABLE lake.sales.files AS SELECT 1 AS id")
    with contextlib.closing(Session(Snowflake(connect=snowflake.connect, rate=1))) as session:
        queries = Queries(Rewriter(session), None)
        run = NodeRun(Overlay(session), Routines(session.traits), queries, "")
        assert run.answer(["relations", "lake.sales"]) == (False, [("FILES", "table")])
