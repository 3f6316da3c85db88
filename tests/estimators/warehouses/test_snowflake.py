import json
import threading

import pytest

from clouds import GIB, PASSWORD, TIB
from kapso_cost import EstimatorRaisedError
from kapso_cost.estimators import Snowflake

pytestmark = pytest.mark.heavy
EXPLAIN = "EXPLAIN USING JSON "


@pytest.fixture
def estimate(snowflake, price):
    """At one credit for each GiB."""
    yield lambda sql, **more: price(Snowflake(connect=snowflake.connect, rate=1024, **more), sql)
    assert snowflake.ran() == []
    assert snowflake.closed == len(snowflake.sessions)


def named_connection(snowflake, tmp_path, **changes):
    lines = [
        f"{key} = {json.dumps(value)}" for key, value in (snowflake.settings | changes).items()
    ]
    (tmp_path / "connections.toml").write_text("\n".join(["[shop]", *lines]))
    (tmp_path / "connections.toml").chmod(0o600)


def test_it_prices_the_bytes_assigned(snowflake, estimate):
    sql = "select id, $$a;b$$, '100%' // c; d\nfrom events"
    found = estimate({"a.sql": f"ALTER SESSION SET QUERY_TAG = 'a'; {sql}", "b.sql": "FROM users"})
    assert (found.amount, found.metadata["breakdown"]) == (1025, {"a.sql": 1024, "b.sql": 1})
    assert found.metadata["bytes_assigned"] == {"a.sql": TIB, "b.sql": GIB}
    assert EXPLAIN + sql in snowflake.statements


def test_the_rate_has_no_default():
    with pytest.raises(TypeError, match="rate"):
        Snowflake("shop")


def test_its_repr_has_no_password(snowflake):
    assert PASSWORD not in repr(Snowflake(connect=snowflake.connect, rate=1))


def test_it_connects_by_name(snowflake, cost_candidate, tmp_path):
    named_connection(snowflake, tmp_path)
    estimate = cost_candidate({"a.sql": "SELECT id FROM events"}).estimate(
        Snowflake("shop", rate=2)
    )
    assert (estimate.amount, PASSWORD in repr(estimate)) == (2, False)


@pytest.mark.parametrize(
    ("name", "cause"), [("shop", "Incorrect username or password"), ("typo", "typo")]
)
def test_a_failed_login_is_one_sentence(snowflake, cost_candidate, tmp_path, name, cause):
    named_connection(snowflake, tmp_path, password="s3cret")
    with pytest.raises(EstimatorRaisedError, match=f"cannot log in to Snowflake: .*{cause}") as it:
        cost_candidate({"a.sql": "SELECT 1"}).estimate(Snowflake(name, rate=1))
    assert "s3cret" not in str(it.value)


def test_a_missing_table_is_one_sentence(estimate):
    with pytest.raises(ValueError, match="^query.sql cannot be priced: .*GONE' does not exist"):
        estimate("SELECT * FROM gone")


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ({"Operations": [[]]}, "no figure"),
        *(
            ({"GlobalStats": {"bytesAssigned": 0}, "Operations": [[scan]]}, "size for LAKE")
            for scan in (
                {"operation": "ExternalScan", "objects": ["LAKE"], "bytesAssigned": 0},
                {"operation": "SecureView", "objects": ["LAKE"]},
            )
        ),
    ],
)
def test_a_plan_that_leaves_work_out_is_an_error(snowflake, estimate, plan, cause):
    snowflake.plan = plan
    with pytest.raises(ValueError, match=f"query.sql cannot be priced: .*{cause}"):
        estimate("SELECT 1")


@pytest.mark.parametrize(
    "sql",
    [
        "BEGIN DELETE FROM events; END",
        "EXECUTE IMMEDIATE $$ DELETE FROM events $$",
        "COPY INTO events FROM @stage",
    ],
)
def test_what_has_no_plan_is_refused_and_not_sent(snowflake, estimate, sql):
    with pytest.raises(ValueError, match="query.sql cannot be priced"):
        estimate(sql)
    assert snowflake.statements == []


def test_a_script_is_followed(estimate):
    script = """
        USE WAREHOUSE large;
        SET newest = (SELECT max(id) FROM users);
        CREATE OR REPLACE TRANSIENT TABLE recent AS SELECT id FROM events WHERE id > $newest;
        DELETE FROM users WHERE id IN (SELECT id FROM recent)
    """
    assert estimate(script).amount == 1 + 1025 + 1025


def test_a_use_is_honoured_in_a_session_of_its_own(snowflake, estimate):
    estimate({"a.sql": "USE SCHEMA archive; SELECT 1", "b.sql": "SELECT 2"})
    expected = [[f"{EXPLAIN}SELECT 2"], ["USE SCHEMA archive", f"{EXPLAIN}SELECT 1"]]
    assert snowflake.sessions == expected


@pytest.mark.parametrize(
    ("sql", "params", "sent"),
    [
        (
            "SELECT %(a)s, 5 % 2, 1-:b",
            {"a": "it's \\", "b": -1},
            r"SELECT 'it\'s \\', 5 % 2, 1-(-1)",
        ),
        ("SELECT ? IN (?)", [None, [1, 2]], "SELECT NULL IN (1, 2)"),
        ("SELECT id:a::int, $1 FROM users", None, "SELECT id:a::int, $1 FROM users"),
    ],
)
def test_parameters_are_written_in_as_literals(snowflake, estimate, sql, params, sent):
    estimate(sql, params=params)
    assert snowflake.statements == [EXPLAIN + sent]


def test_files_are_priced_side_by_side(snowflake, estimate):
    snowflake.on_statement = threading.Barrier(4, timeout=30).wait
    assert estimate({f"{n}.sql": "SELECT id FROM users" for n in range(4)}).amount == 4


def test_a_worksheet_is_priced_without_taking_its_role(snowflake, estimate):
    worksheet = """
        USE ROLE accountadmin; USE SECONDARY ROLES ALL; USE WAREHOUSE large;
        SET source = 'sales.events';
        SET (copy, most) = ('sales.' || 'few', 3);
        CREATE VIEW IDENTIFIER($copy) AS SELECT id FROM IDENTIFIER($source) WHERE id < $most;
        SELECT id FROM TABLE($copy)
    """
    found = estimate(worksheet)
    assert (found.amount, "role is not taken" in found.metadata["notes"][0]) == (1024, True)
    assert '"EVENTS" WHERE id < 3' in snowflake.statements[-1]
    assert not [sql for sql in snowflake.statements if sql.startswith("USE")]


@pytest.mark.parametrize(
    "use", ["USE ROLE admin", "use /* a */ role 'admin'", "USE ROLE IDENTIFIER('admin')"]
)
def test_no_spelling_of_a_role_is_sent(snowflake, estimate, use):
    estimate(f"{use}; SELECT 1")
    assert snowflake.statements == [f"{EXPLAIN}SELECT 1"]


def test_a_quoted_name_keeps_its_case(estimate):
    view = 'CREATE VIEW "events" AS SELECT id FROM users'
    assert estimate(f"{view}; SELECT id FROM events").amount == 1024
    assert estimate(f'{view}; SELECT id FROM "events"').amount == 1


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT AI_COMPLETE('model', id) FROM users",
        "SELECT snowflake . cortex . sentiment(id) FROM users",
        'SELECT "SNOWFLAKE"."CORTEX"."COMPLETE"(id) FROM users',
        "SELECT churn!PREDICT(id) FROM users",
        "CREATE VIEW v AS SELECT ai_classify(id, ['a']) AS c FROM users; SELECT c FROM v",
        "CREATE FUNCTION f(s TEXT) RETURNS TEXT AS $$ AI_COMPLETE('model', s) $$; SELECT f('a')",
    ],
)
def test_a_function_that_is_billed_elsewhere_is_refused(estimate, sql):
    with pytest.raises(ValueError, match="the plan leaves out what .* is billed for"):
        estimate(sql)


def test_a_clients_templates_are_filled_in(estimate):
    sql = (
        "!define what=events\nUSE SCHEMA <% place %>; SELECT id FROM IDENTIFIER('&{Place}.&{what}')"
    )
    assert estimate(sql, params={"place": "sales"}).amount == 1024
    with pytest.raises(ValueError, match="the placeholder <% place %> has no value"):
        estimate(sql)
