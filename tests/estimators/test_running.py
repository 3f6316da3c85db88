"""Running one query, which only `Allowance` does."""

import contextlib
import datetime

import pytest

from clouds import GIB, MIB
from kapso_cost import CannotPriceError
from kapso_cost.estimators import BigQuery, Snowflake, Statement
from kapso_cost.estimators.sql.session import Session


@pytest.fixture(params=["bigquery", "snowflake"])
def cloud(request):
    server = request.getfixturevalue(request.param)
    is_bigquery = request.param == "bigquery"
    engine = (
        BigQuery(client=server.client) if is_bigquery else Snowflake(connect=server.connect, rate=1)
    )
    with contextlib.closing(Session(engine)) as session:
        yield server, session


def test_a_cloud_gives_rows_as_python_values(cloud):
    _, session = cloud
    sql = "SELECT id, day, 'a' AS s, id > 1 AS b, NULL AS z FROM events WHERE id = 2"
    assert list(session.run(Statement(sql)).rows) == [
        (2, datetime.date(2026, 1, 2), "a", True, None)
    ]


def test_a_cloud_measures_the_bytes_that_a_run_read(cloud):
    server, session = cloud
    server.execute("CREATE TABLE visits CLUSTER BY (day) AS SELECT * FROM events", size=4 * GIB)
    sql = "WITH v AS (SELECT * FROM visits) SELECT id FROM v WHERE day = '2026-01-01'"
    assert session.run(Statement(sql, most_rows=0)).figure == GIB


def test_bigquery_is_given_the_ceiling(bigquery):
    with contextlib.closing(Session(BigQuery(client=bigquery.client))) as session:
        assert session.run(Statement("SELECT id FROM users", ceiling=GIB)).figure == GIB
        with pytest.raises(CannotPriceError, match="exceeded limit for bytes billed"):
            session.run(Statement("SELECT id FROM users", ceiling=GIB - MIB))
