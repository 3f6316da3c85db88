"""The real dbt with its own BigQuery and Snowflake adapters, pointed at our servers."""

import pytest

from clouds import GIB, PASSWORD, TIB
from dbt_projects import model, notes_on, profile, project, ref, require_adapter, table, view
from kapso_cost import estimate_in_worktree
from kapso_cost.estimators import BigQuery, Dbt, Snowflake
from support import branch, init

pytestmark = pytest.mark.heavy

NEXT_RUN = "select id from {% if is_incremental() %} users {% else %} events {% endif %}"
MAIN = {
    **project(),
    **view("staged", "select id from users"),
    **table("facts", f"select id from {ref('staged')}"),
    **table("report", f"select id from {ref('facts')}"),
    **table("daily", f"select id from {ref('facts')}"),
    **model("merged", "incremental", NEXT_RUN, unique_key="id"),
    **table("mended", "{% do run_query('delete from events') %} select id from users"),
}
CANDIDATE = {
    **view("staged", "select id, day from events"),
    **table("facts", f"select id, day from {ref('staged')}"),
    **table("daily", f"select day from {ref('facts')}"),
    **table("fresh", "select id from users", post_hook="delete from users where id = 1"),
    **table("fresher", f"select id from {ref('fresh')}"),
    **table("mended", "select id from users"),
}


def on_bigquery(server):
    endpoint = f"http://127.0.0.1:{server.server_port}"
    output = {"method": "oauth-secrets", "token": PASSWORD, "api_endpoint": endpoint}
    profiles = profile(type="bigquery", project="shop", dataset="sales", **output)
    return BigQuery(client=server.client, rate=TIB / GIB), profiles


def on_snowflake(server):
    profiles = profile(type="snowflake", database="shop", schema="sales", **server.settings)
    return Snowflake(connect=server.connect, rate=TIB / GIB), profiles


@pytest.mark.parametrize("set_up", [on_bigquery, on_snowflake])
def test_a_branch_is_priced_on_a_stale_warehouse(request, tmp_path, set_up):
    server = request.getfixturevalue(platform := set_up.__name__.removeprefix("on_"))
    require_adapter(platform)
    stored = {"staged": 1, "facts": 2, "report": 3, "daily": 4, "merged": 5, "mended": 6}
    server.tables |= {name: (size * GIB, ["id"]) for name, size in stored.items()}
    engine, profiles = set_up(server)
    branch(repo := init(tmp_path / "repo", MAIN | profiles), "candidate", CANDIDATE)

    estimate = estimate_in_worktree(Dbt(engine), repo=repo, ref="candidate", timeout=150)
    assert estimate.metadata["breakdown"] == {
        "staged": 0,
        "facts": 1024,  # through the changed view
        "report": 2,  # the stored `facts`
        "daily": 1024,  # which lacks the column
        "fresh": 1 + 1,  # and its hook
        "fresher": 1,
        "merged": 1 + 5,  # the next run, and its own table
        "mended": 1,
    }
    assert "reads facts at its stored size" in notes_on(estimate, "report")
    assert "through the changed models' queries" in notes_on(estimate, "daily")
    assert "reads fresh through its query" in notes_on(estimate, "fresher")
    assert PASSWORD not in repr(estimate)
    assert not [sql for sql in server.statements if "delete from events" in sql]
    assert server.ran() == []
