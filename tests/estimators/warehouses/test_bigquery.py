import datetime
import threading

import pytest

from clouds import GIB, MIB, TIB
from kapso_cost import EstimatorRaisedError
from kapso_cost.estimators import BigQuery
from kapso_cost.estimators.warehouses import bigquery as engine

pytestmark = pytest.mark.heavy


@pytest.fixture
def estimate(bigquery, price):
    yield lambda sql, **settings: price(BigQuery(client=bigquery.client, **settings), sql)
    assert bigquery.ran() == []
    assert all(job["configuration"]["query"]["useQueryCache"] is False for job in bigquery.jobs)


def figures(scanned, tables=1, accuracy="PRECISE"):
    listed = [{"projectId": "p", "datasetId": "d", "tableId": f"t{n}"} for n in range(tables)]
    found = {"totalBytesProcessed": str(scanned), "totalBytesProcessedAccuracy": accuracy}
    return {"query": found | {"referencedTables": listed}}


def test_a_tib_costs_the_rate(bigquery, cost_candidate):
    files = {"a.sql": "SELECT id FROM events", "b.sql": "BEGIN; SELECT id FROM users; COMMIT"}
    estimate = cost_candidate(files).estimate(BigQuery(client=bigquery.client))
    assert (estimate.amount, estimate.unit) == (6.25 + 6.25 / 1024, "usd")
    assert estimate.metadata["breakdown"] == {"a.sql": 6.25, "b.sql": 6.25 / 1024}
    assert estimate.metadata["bytes_billed"] == {"a.sql": TIB, "b.sql": GIB}


def test_a_read_of_a_table_is_charged_for_the_rows_that_were_added(estimate):
    fill, reader = "INSERT users (id) SELECT id FROM events", "SELECT id FROM users"
    apart = estimate(fill).amount + estimate(reader).amount
    assert estimate(f"{fill}; {reader}").amount == apart + 6.25
    listed = "INSERT users (id) VALUES (1)"
    assert estimate(f"{listed}; {reader}").metadata["notes"] == []


def test_an_export_costs_its_query(estimate):
    export = "EXPORT DATA OPTIONS (uri = 'gs://b/*.csv', format = 'CSV') AS SELECT id FROM events"
    assert estimate(export).amount == 6.25


def test_the_job_has_the_users_text_and_settings(bigquery, estimate):
    sql = '-- mine\nselect  id, r\'a\\;\', """b;\n""" # c; d\nfrom my-shop-1.sales.events'
    bigquery.execute("CREATE TABLE `my-shop-1.sales.events` (id INT64)")
    estimate(f"{sql};", project="payer", location="EU", dataset="shop.sales")
    [job] = bigquery.jobs
    assert bigquery.statements == [sql]
    assert {"projectId": "payer", "location": "EU"}.items() < job["jobReference"].items()
    dataset = job["configuration"]["query"]["defaultDataset"]
    assert dataset == {"projectId": "shop", "datasetId": "sales"}


@pytest.mark.parametrize(
    ("scanned", "tables", "billed"),
    [(0, 0, 0), (0, 1, 10), (1, 0, 10), (1, 1, 10), (MIB, 3, 30), (20 * MIB + 1, 2, 21)],
)
def test_the_bill_is_rounded_up_and_has_minimums(bigquery, estimate, scanned, tables, billed):
    bigquery.statistics = figures(scanned, tables)
    assert estimate("SELECT 1; SELECT 2", rate=TIB / MIB).amount == 2 * billed


@pytest.mark.parametrize(
    ("statistics", "cause"),
    [
        (figures(0, accuracy="LOWER_BOUND"), "only a lower bound"),
        (figures(GIB, accuracy="UNKNOWN"), "UNKNOWN"),
        (figures(0) | {"rowLevelSecurityStatistics": {"rowLevelSecurityApplied": True}}, "row-l"),
        (figures(1, tables=50), "may not list all of its tables"),
        ({"query": {}}, "no figure"),
        ({}, "no figure"),
    ],
)
def test_a_figure_that_may_be_low_is_an_error(bigquery, estimate, statistics, cause):
    bigquery.statistics = statistics
    with pytest.raises(ValueError, match=f"query.sql cannot be priced: .*{cause}"):
        estimate("SELECT id FROM events")


def test_an_upper_bound_is_noted(bigquery, estimate):
    bigquery.statistics = figures(GIB, accuracy="UPPER_BOUND")
    [note] = estimate("SELECT id FROM events").metadata["notes"]
    assert note.startswith("query.sql: The dry run gives an upper bound")


@pytest.mark.parametrize(
    "sql",
    [
        "BEGIN SELECT id FROM events; END",
        "IF true THEN SELECT id FROM events; END IF",
        "EXECUTE IMMEDIATE 'SELECT id FROM events'",
        "CALL sales.rebuild()",
        "CREATE MODEL sales.m AS SELECT id FROM events",
        "SET @@dataset_id = 'other'",
        "DECLARE a, b INT64; SET (a, b) = (SELECT AS STRUCT * FROM users)",
        "SELECT * FROM EXTERNAL_QUERY('connection', 'SELECT 1')",
        "SELECT AI.GENERATE(id) FROM events",
    ],
)
def test_what_a_dry_run_leaves_out_is_refused(bigquery, estimate, sql):
    with pytest.raises(ValueError, match="query.sql cannot be priced"):
        estimate(sql)
    assert bigquery.statements == []


def test_a_change_is_sent_whole_as_it_bills_its_target(bigquery, estimate):
    sql = "MERGE events e USING users u ON e.id = u.id WHEN MATCHED THEN DELETE"
    assert estimate(sql, rate=1024).amount == 1025
    assert bigquery.statements == [sql]


def test_the_work_after_a_temporary_table_is_counted(estimate):
    script = """
        CREATE TEMP TABLE few AS SELECT id FROM users;
        CREATE OR REPLACE TABLE `shop.sales.report` PARTITION BY day OPTIONS (description = 'x')
        AS SELECT day FROM _SESSION.few JOIN events USING (id);
        CREATE TEMP TABLE days (first DATE);
        INSERT days SELECT min(day) FROM shop.sales.report;
        SELECT first FROM days
    """
    assert estimate(script, rate=1024).amount == 1 + 3 * 1025


def test_a_temporary_function_goes_with_the_query_that_calls_it(bigquery, estimate):
    function = "CREATE TEMP FUNCTION twice(x INT64) AS (2 * x)"
    estimate(f"{function}; SELECT 1; SELECT twice(id) FROM users")
    assert bigquery.statements == ["SELECT 1", f"{function};\nSELECT twice(id) FROM users"]


def test_a_variable_is_written_out_as_a_dry_run_would_not_evaluate_it(bigquery, estimate):
    script = """
        DECLARE since, until DATE DEFAULT '2026-01-01';
        DECLARE newest INT64;
        SET newest = (SELECT max(id) FROM users);
        SET until = until + 1;
        SELECT id AS since FROM events WHERE day BETWEEN since AND until
    """
    assert estimate(script, rate=1024).amount == 1 + 1024
    since = "CAST ( ( '2026-01-01' ) AS DATE )"
    assert bigquery.statements[-1].endswith(f"BETWEEN {since} AND CAST ( ( {since} + 1 ) AS DATE )")


@pytest.mark.parametrize(
    ("condition", "params", "names"),
    [
        ("day = @day AND id = @id", {"day": datetime.date(2026, 1, 1), "id": 7, "x": 0}, "day id"),
        ("day = ? AND id = ?", [datetime.date(2026, 1, 1), 7], ""),
    ],
)
def test_parameters_are_sent_apart_from_the_text(bigquery, estimate, condition, params, names):
    estimate(sql := f"SELECT '@a ?' FROM events WHERE {condition}", params=params)
    sent = bigquery.jobs[0]["configuration"]["query"]["queryParameters"]
    typed = [(each["parameterType"]["type"], each["parameterValue"]["value"]) for each in sent]
    assert (bigquery.statements, typed) == ([sql], [("DATE", "2026-01-01"), ("INT64", "7")])
    assert [each["name"] for each in sent if "name" in each] == names.split()


def test_files_are_priced_side_by_side(bigquery, estimate):
    bigquery.on_statement = threading.Barrier(4, timeout=30).wait
    assert estimate({f"{n}.sql": "SELECT id FROM events" for n in range(4)}).amount == 25


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (
            (404, "notFound", "Not found: Table a"),
            "^query.sql .* priced: Not found: Table a,",
        ),
        (
            (403, "accessDenied", "Access Denied: a"),
            "^query.sql .* priced: Access Denied: a,",
        ),
        ((401, "authError", "Bad token s3cret"), "^cannot log in to BigQuery .*; run `gcloud"),
    ],
)
def test_a_refusal_is_one_sentence(bigquery, estimate, failure, message):
    bigquery.failures = [failure] * 5
    with pytest.raises((ValueError, ConnectionError), match=message) as caught:
        estimate("SELECT 1")
    assert "s3cret" not in str(caught.value)


def test_a_passing_fault_is_retried(bigquery, estimate):
    bigquery.failures = [(503, "backendError", "Try again")]
    assert estimate("SELECT id FROM events").amount == 6.25


def test_retries_end_and_no_more_files_are_tried(bigquery, estimate, monkeypatch):
    monkeypatch.setattr(engine, "_RETRY_SECONDS", 0)
    bigquery.failures = [(503, "backendError", "Try again")] * 100
    with pytest.raises(ConnectionError, match="^cannot reach BigQuery: Try again$"):
        estimate({f"{n}.sql": "SELECT 1" for n in range(30)})
    assert len(bigquery.jobs) <= 8


@pytest.mark.usefixtures("bigquery")
def test_no_login_is_one_sentence(cost_candidate):
    with pytest.raises(EstimatorRaisedError, match="cannot log in to BigQuery"):
        cost_candidate({"a.sql": "SELECT 1"}).estimate(BigQuery("shop"))


@pytest.mark.parametrize(
    "source",
    [
        "UNNEST([1]) x WITH OFFSET o, sales.v",
        "`shop.sales.v`",
        "(SELECT 1 AS one) CROSS JOIN `shop`.sales.`v` AS v",
    ],
)
def test_a_redefined_view_is_found_wherever_it_is_read(bigquery, estimate, source):
    bigquery.execute("CREATE VIEW v AS SELECT id FROM users")
    sql = f"CREATE OR REPLACE VIEW sales.v AS SELECT id FROM events; SELECT id FROM {source}"
    assert estimate(sql).amount == 6.25


def test_names_that_differ_in_case_are_different_tables(bigquery, estimate):
    view = "CREATE VIEW sales.Events AS SELECT id FROM users"
    assert estimate(f"{view}; SELECT id FROM sales.events", rate=1024).amount == 1024
    assert estimate(f"{view}; SELECT id FROM sales.Events", rate=1024).amount == 1


def test_what_sqlglot_cannot_parse_is_sent_unless_it_may_read_a_definition(bigquery, estimate):
    odd, view = "SELECT id FROM events |> NEW OPERATOR", "CREATE VIEW {} AS SELECT 1 AS id"
    with pytest.raises(ValueError, match="sqlglot cannot parse it, and events has changed"):
        estimate(f"{view.format('events')}; {odd}")
    assert bigquery.statements == []
    with pytest.raises(ValueError, match="Syntax error"):
        estimate(f"{view.format('other')}; {odd}")
    assert bigquery.statements == [odd]


def test_a_table_that_demands_a_filter_is_priced_by_its_partitions(bigquery, estimate):
    layout = "PARTITION BY day OPTIONS (require_partition_filter = true)"
    bigquery.execute(f"CREATE TABLE visits {layout} AS SELECT * FROM events", size=4 * GIB)
    reader = "SELECT id FROM visits WHERE day = "
    assert estimate(f"{reader} '2026-01-01'", rate=1024).amount == 1
    computed = "DECLARE d DATE DEFAULT (SELECT DATE '2026-01-01' FROM users LIMIT 1)"
    assert estimate(f"{computed}; {reader} d", rate=1024).amount == 1 + 4 + 1
    with pytest.raises(ValueError, match="without a filter"):
        estimate("SELECT id FROM visits")


def test_a_comma_inside_a_type_does_not_end_a_column_or_a_parameter(estimate):
    script = """
        CREATE TEMP TABLE x (pair STRUCT<a INT64, b ARRAY<INT64>>, n INT64);
        CREATE FUNCTION sales.first(pair STRUCT<a INT64, b ARRAY<INT64>>) AS (pair.a);
        SELECT sales.first(pair), n FROM x, users
    """
    assert estimate(script, rate=1024).amount == 1
