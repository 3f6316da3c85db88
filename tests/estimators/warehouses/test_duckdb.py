import pytest

from kapso_cost.estimators import DuckDB
from proofs import measured


@pytest.mark.parametrize(
    ("sql", "least", "most"),
    [
        ("FROM t", 100_000, 100_000),
        ("FROM t WHERE n % 2 = 0", 100_000, 200_000),
        ("FROM t, kinds", 5_100_050, 5_100_050),
        ("SELECT count(*) FROM kinds a, kinds b, kinds c", 50**3, 2 * 50**3),
        ("FROM t, kinds WHERE (n + id) % 7 = 0", 5_100_050, 5_400_000),
        ("SELECT n FROM t UNION ALL FROM kinds", 200_100, 200_100),
        ("FROM t TABLESAMPLE 10% (bernoulli)", 110_000, 110_000),
        ("FROM t TABLESAMPLE 10% (system)", 10_000, 10_000),
        ("SELECT sum(n + id) FROM (FROM t, kinds) USING SAMPLE 1%", 5_100_050, 11_000_000),
        ("WITH c AS MATERIALIZED (FROM t) FROM c USING SAMPLE 10%", 210_000, 320_000),
        ("SELECT 1", 2, 2),
        ("FROM t WHERE false", 0, 0),
    ],
)
def test_a_gap_in_the_plan_is_not_zero(duckdb_file, price, sql, least, most):
    assert least <= price(DuckDB(duckdb_file), sql).amount <= most


def test_a_gap_that_cannot_be_filled_is_an_error(duckdb_file, price):
    with pytest.raises(ValueError, match="does not say how many rows RANGE gives"):
        price(DuckDB(duckdb_file), "FROM range(1000000000) USING SAMPLE 5%")


def test_a_query_is_planned_and_not_run(duckdb_file, price):
    before = duckdb_file.read_bytes()
    assert price(DuckDB(duckdb_file), "SELECT error('ran ' || n) FROM t").amount
    assert duckdb_file.read_bytes() == before


def test_a_query_cannot_read_other_files(duckdb_file, price, tmp_path):
    (tmp_path / "private.csv").write_text("secret\n1\n")
    with pytest.raises(ValueError, match="private.csv, which is not allowed"):
        price(DuckDB(duckdb_file), f"FROM '{tmp_path}/private.csv'")


def test_a_missing_database_is_not_created(duckdb_file, price, tmp_path):
    with pytest.raises(Exception, match="does not exist"):
        price(DuckDB(tmp_path / "absent.duckdb"), "SELECT 1")
    assert not (tmp_path / "absent.duckdb").exists()


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, sum(n) FROM t JOIN kinds ON id = kind GROUP BY id",
        "SELECT id, s FROM (SELECT kind, sum(n) s FROM t GROUP BY 1) JOIN kinds ON id = kind",
        "SELECT kind, sum(n) FROM t TABLESAMPLE 10% (bernoulli, 1) GROUP BY kind",
    ],
)
def test_a_price_is_near_the_rows_that_a_run_handles(duckdb_file, price, sql):
    engine = DuckDB(duckdb_file)
    assert 1 / 5 < measured(engine, sql) / price(engine, sql).amount < 5


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("FROM t a JOIN t b ON a.n % 10 = b.n % 10", 1e9),
        ("FROM t a JOIN t b ON mod(a.n, 100) = mod(b.n, 100)", 1e8),
        ("FROM t a LEFT JOIN t b ON a.n % 10 = b.n % 10", 1e9),
        ("FROM t a JOIN t b USING (kind)", 1e9),
        ("FROM t a LEFT JOIN t b USING (kind)", 1e9),
        ("WITH k AS (SELECT n, n % 10 AS key FROM t) FROM k a JOIN k b USING (key)", 1e9),
        ("CREATE VIEW k AS SELECT n % 10 ten FROM t; FROM k a JOIN k b USING (ten)", 1e9),
        ("FROM t a JOIN t b USING (n)", 1e5),
        ("FROM t a JOIN t b ON a.n = b.n + 1", 1e5),
        ("FROM t a JOIN t b ON a.n = b.n AND a.n % 10 = b.n % 10", 1e5),
        ("FROM t JOIN kinds ON n % 10 = id", 1e5),
        ("FROM t JOIN (SELECT kind, sum(n) FROM t GROUP BY 1) USING (kind)", 1e5),
    ],
)
def test_a_join_is_priced_by_the_rows_that_match(duckdb_file, price, sql, rows):
    assert rows * 0.8 <= price(DuckDB(duckdb_file), sql).amount <= rows * 4 + 5e5


@pytest.mark.parametrize(
    "key", ["{}.n // 1000", "({}.n / 1000)::int", "({}.n > 5)", "make_timestamp({}.n)::date"]
)
def test_a_join_on_a_key_of_unknown_coarseness_is_refused(duckdb_file, price, key):
    with pytest.raises(ValueError, match="query.sql .* how many rows match on"):
        price(DuckDB(duckdb_file), f"FROM t a JOIN t b ON {key.format('a')} = {key.format('b')}")


def test_weights_tell_a_sort_from_the_same_rows_in_a_projection(duckdb_file, price):
    def ratio(estimator):
        sort, projection = "SELECT n FROM t ORDER BY n % 7", "SELECT n, n % 7 FROM t"
        return price(estimator, sort).amount / price(estimator, projection).amount

    assert ratio(DuckDB(duckdb_file)) < 3 < 6 < ratio(DuckDB(duckdb_file, weighted=True))


@pytest.mark.parametrize(
    "sql",
    [
        "PIVOT (SELECT error('ran ' || n) AS n FROM t) ON n",
        "CREATE TABLE wide AS FROM (PIVOT (SELECT error('ran ' || n) AS n FROM t) ON n)",
    ],
)
def test_a_pivot_that_would_run_its_source_is_refused(duckdb_file, price, sql):
    with pytest.raises(ValueError, match="list its values with IN"):
        price(DuckDB(duckdb_file), sql)


def test_a_pivot_that_lists_its_values_is_priced(duckdb_file, price):
    assert price(DuckDB(duckdb_file), "PIVOT t ON kind IN (1, 2) USING sum(n)").amount >= 100_000


@pytest.fixture(params=["parquet", "csv"])
def lake(request, tmp_path):
    """A database whose view `events` is over a file of 50,000 rows in the folder `lake`."""
    (tmp_path / "lake").mkdir()
    file = tmp_path / f"lake/events.{request.param}"
    with pytest.importorskip("duckdb").connect(tmp_path / "lake.duckdb") as connection:
        connection.execute(f"COPY (SELECT i, i % 7 AS j FROM range(50000) s(i)) TO '{file}'")
        connection.execute(f"CREATE VIEW events AS FROM '{file}'")
    return DuckDB(tmp_path / "lake.duckdb", allowed_directories=[tmp_path / "lake"])


@pytest.mark.parametrize("sql", ["FROM events", "FROM events WHERE j = 3"])
def test_a_view_over_files_plans_in_an_allowed_folder(lake, price, sql):
    assert 30_000 <= price(lake, sql).amount <= 200_000
    with pytest.raises(ValueError, match="name its folder in allowed_directories"):
        price(DuckDB(lake.database), sql)


def test_an_allowed_folder_is_not_written_to(lake, price, tmp_path):
    with pytest.raises(ValueError, match="COPY"):
        price(lake, f"COPY events TO '{tmp_path}/lake/copy.csv'")
    assert len(list((tmp_path / "lake").iterdir())) == 1


@pytest.mark.parametrize(
    "condition",
    [
        "day >= '2024-02-01'",
        "day >= '2025-05-01'",
        "day BETWEEN '2024-06-01' AND '2024-12-01'",
        "day < '2024-12-01' AND parity = 'odd'",
        "n > 100 AND day::TIMESTAMP < '2025-01-01'",
    ],
)
def test_a_range_is_priced_by_the_rows_in_it(dated, price, condition):
    duckdb, sql = pytest.importorskip("duckdb"), f"FROM dated WHERE {condition}"
    with duckdb.connect(dated, read_only=True) as connection:
        [[rows]] = connection.execute(f"SELECT count(*) {sql}").fetchall()
    scan = price(DuckDB(dated), sql).amount
    sorted_too = price(DuckDB(dated), f"SELECT n {sql} ORDER BY hash(n)").amount
    assert rows <= scan <= 3 * rows + 2 * 122_880  # whole row groups are read
    assert 1.5 * rows < sorted_too - scan < 5 * rows


def test_an_outlier_does_not_make_a_range_look_empty(dated, price):
    assert price(DuckDB(dated), "FROM dated WHERE skewed < 100 ORDER BY parity").amount > 1.1e6


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    path = tmp_path_factory.mktemp("dated") / "dated.duckdb"
    with pytest.importorskip("duckdb").connect(path) as connection:
        connection.execute("""
            CREATE TABLE dated AS SELECT n, DATE '2024-01-01' + (n // 2000)::INT AS day,
                if(n % 2, 'odd', 'even') AS parity, if(n % 1000 = 0, 1e9, 1)::INT AS skewed
            FROM range(1000000) AS s(n)
        """)
    return path
