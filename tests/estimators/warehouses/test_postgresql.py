import pytest

from kapso_cost import EstimatorRaisedError
from kapso_cost.estimators import PostgreSQL
from kapso_cost.estimators.sql.overlay import folder
from kapso_cost.estimators.sql.reading import tokens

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
    monkeypatch.setattr(folder, "split", lambda text, dialect: [(1, tokens.compose(text))])
    with pytest.raises(ValueError, match="multiple commands"):
        price(PostgreSQL(postgresql), "SELECT 1 ; COMMIT ; SELECT nextval('calls')")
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
        ("TABLE t; LISTEN t", "is not known to be free: LISTEN t"),
        ("-- é\nTABLE t;\nSELEC 1", '"SELEC", on line 3'),
    ],
)
def test_a_rejection_says_what_and_where(postgresql, price, sql, message):
    with pytest.raises(ValueError, match=message):
        price(PostgreSQL(postgresql), sql)


@pytest.fixture(scope="module")
def with_code(postgresql):
    """Each function of the schema `code` fails if it is run."""
    body = "LANGUAGE plpgsql AS $$ BEGIN RAISE 'ran'; END $$"
    with psycopg.connect(postgresql) as connection:
        connection.execute(f"""
            CREATE SCHEMA code;
            SET search_path = code, public;
            CREATE FUNCTION heavy() RETURNS SETOF int {body};
            CREATE FUNCTION each_row(int) RETURNS int {body};
            CREATE FUNCTION steady(int) RETURNS int STABLE {body};
            CREATE FUNCTION fixed(int) RETURNS int IMMUTABLE {body};
            CREATE FUNCTION audit() RETURNS trigger {body};
            CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1';
            CREATE FUNCTION total() RETURNS bigint LANGUAGE sql AS 'SELECT sum(n) FROM t';
            CREATE VIEW hiding AS SELECT each_row(n) FROM t;
            CREATE TABLE audited (n int);
            CREATE TRIGGER logged AFTER INSERT ON audited FOR EACH ROW EXECUTE FUNCTION audit();
            CREATE TABLE checked (n int PRIMARY KEY CHECK (each_row(n) > 0));
            CREATE TABLE child (n int CONSTRAINT owner REFERENCES checked ON DELETE CASCADE);
            CREATE OPERATOR ### (rightarg = int, function = each_row);
            CREATE MATERIALIZED VIEW sorted AS SELECT * FROM t ORDER BY kind;
        """)
    return f"{postgresql} options=-csearch_path=code,public"


@pytest.mark.parametrize(
    ("sql", "hidden"),
    [
        ("SELECT * FROM heavy()", "function heavy"),
        ("SELECT code.each_row(n) FROM t", "function each_row"),
        ("SELECT * FROM t WHERE n = steady(1)", "function steady"),
        ('SELECT "fixed" (1)', "function fixed"),
        ("SELECT total()", "function total"),
        ("TABLE hiding", "function each_row"),
        ("SELECT ### n FROM t", "function each_row"),
        ("INSERT INTO checked SELECT n FROM t", "function each_row"),
        ("DELETE FROM checked", "cascade of owner"),
        ("INSERT INTO audited SELECT n FROM t", "trigger logged"),
    ],
)
def test_a_plan_that_hides_a_users_code_is_an_error_that_names_it(with_code, price, sql, hidden):
    with pytest.raises(ValueError, match=f"query.sql .* hides the work of the {hidden} "):
        price(PostgreSQL(with_code), sql)


def test_allow_opaque_accepts_it_with_a_note(with_code, price):
    notes = price(PostgreSQL(with_code, allow_opaque=True), "TABLE hiding").metadata["notes"]
    assert notes == ["query.sql: The price leaves out the work of the function each_row."]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT twice(n), lower('heavy()') FROM t",
        "DELETE FROM audited",
        "INSERT INTO child VALUES (1)",
        "SELECT n AS heavy FROM t",
    ],
)
def test_what_hides_nothing_is_priced(with_code, price, sql):
    assert price(PostgreSQL(with_code), sql).metadata["notes"] == []


@pytest.mark.parametrize(
    "sql",
    [
        "REFRESH MATERIALIZED VIEW sorted",
        "REFRESH MATERIALIZED VIEW CONCURRENTLY code.sorted WITH DATA",
        "CREATE MATERIALIZED VIEW IF NOT EXISTS sorted AS SELECT * FROM t ORDER BY kind",
        "SELECT * INTO TEMP copied FROM t ORDER BY kind",
    ],
)
def test_a_stored_result_costs_its_query(with_code, price, sql):
    estimator = PostgreSQL(with_code)
    assert price(estimator, sql).amount == price(estimator, "TABLE t ORDER BY kind").amount


def test_a_write_inside_a_query_is_priced_and_not_run(postgresql, price):
    sql = "WITH gone AS (DELETE FROM t RETURNING n) SELECT count(*) FROM gone"
    assert price(PostgreSQL(postgresql), sql).amount > 1000
    assert_untouched(postgresql)


@pytest.mark.parametrize(
    "call", ["query_to_xml('TABLE t', true, true, '')", "ts_stat('SELECT to_tsvector(n) FROM t')"]
)
def test_a_built_in_function_that_runs_a_query_is_opaque(postgresql, price, call):
    with pytest.raises(ValueError, match=f"hides the work of the function {call.split('(')[0]}"):
        price(PostgreSQL(postgresql), f"SELECT * FROM {call}")


def test_a_partitioned_table_is_read_with_the_rows_that_were_added(postgresql, price):
    with psycopg.connect(postgresql) as connection:
        connection.execute("""
            CREATE TABLE parted (n INT, kind INT) PARTITION BY LIST (kind);
            CREATE TABLE part PARTITION OF parted DEFAULT;
            INSERT INTO parted TABLE small.t;
            ANALYZE parted
        """)
    sql = "INSERT INTO parted TABLE t; SELECT sum(a.n + b.n) FROM parted a, parted b"
    assert price(PostgreSQL(postgresql), sql).amount > 1e8
