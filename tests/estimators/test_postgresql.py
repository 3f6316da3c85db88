import pytest

from kapso_cost import EstimatorRaisedError
from kapso_cost.estimators import PostgreSQL

psycopg = pytest.importorskip("psycopg")


def ask(conninfo, sql):
    with psycopg.connect(conninfo) as connection:
        return connection.execute(sql).fetchone()


def assert_untouched(conninfo):
    state = "SELECT count(*), (SELECT is_called FROM calls), to_regclass('copied') FROM t"
    assert ask(conninfo, state) == (100_000, False, None)


def test_the_amount_is_the_planners_total_cost(postgresql, price):
    [[plan]] = ask(postgresql, "EXPLAIN (FORMAT JSON) SELECT * FROM t ORDER BY kind")
    estimate = price(PostgreSQL(postgresql), "SELECT * FROM t ORDER BY kind")
    assert estimate.amount == plan["Plan"]["Total Cost"]


def test_writes_are_priced_and_not_run(postgresql, price):
    sql = "DELETE FROM t; SELECT nextval('calls'), pg_sleep(999); CREATE TABLE copied AS TABLE t"
    assert price(PostgreSQL(postgresql), sql).amount > 1000
    assert_untouched(postgresql)


def test_the_server_refuses_what_a_wrong_split_would_let_through(postgresql, price, monkeypatch):
    monkeypatch.setattr("pglast.split", lambda text: [text])
    with pytest.raises(ValueError, match="multiple commands"):
        price(PostgreSQL(postgresql), "SELECT 1; COMMIT; DELETE FROM t")
    assert_untouched(postgresql)


def test_it_connects_by_libpqs_variables(postgresql, cost_candidate):
    parts = psycopg.conninfo.conninfo_to_dict(postgresql)
    env = {f"PG{key.replace('dbname', 'database').upper()}": value for key, value in parts.items()}
    estimate = cost_candidate({"a.sql": "TABLE t"}).estimate(PostgreSQL(), env=env)
    assert estimate.amount > 0
    assert parts["password"] not in repr(estimate)


@pytest.mark.parametrize(
    "conninfo",
    [
        "host={host} user=tester password=s3cret",
        "host={host} user=tester password=my s3cret",
        "host={host} user=tester password='s3cret",
        "postgresql://tester:s3cret%zz@/postgres?host={host}",
        "postgresql://tester:my@s3cret@/postgres?host={host}",
        "postgresql://tester:s3cret/x@/postgres?host={host}",
    ],
)
def test_no_password_reaches_an_error(postgresql, cost_candidate, conninfo):
    host = psycopg.conninfo.conninfo_to_dict(postgresql)["host"]
    estimator = PostgreSQL(conninfo.format(host=host))
    with pytest.raises(EstimatorRaisedError, match=r"authentication failed|malformed") as caught:
        cost_candidate({"a.sql": "TABLE t"}).estimate(estimator)
    assert "s3cret" not in f"{caught.value} {estimator!r}"


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("BEGIN; TABLE t", "has no plan for: BEGIN"),
        ("-- é\nTABLE t;\nSELEC 1", '"SELEC", on line 3'),
    ],
)
def test_a_rejection_says_what_and_where(postgresql, price, sql, message):
    with pytest.raises(ValueError, match=message):
        price(PostgreSQL(postgresql), sql)
