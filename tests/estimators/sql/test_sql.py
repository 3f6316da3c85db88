"""What holds for both engines."""

import dataclasses

import pytest

from kapso_cost import isolated
from kapso_cost.estimators import DuckDB, PostgreSQL

SCAN = "SELECT sum(n) FROM t WHERE n % 2 = 0"


def test_it_keeps_the_contract(estimator, cost_candidate, recwarn):
    candidate = cost_candidate({"query.sql": SCAN})
    candidate.assert_contract(estimator, unit="credits")
    assert candidate.estimate(isolated(estimator)).amount > 100
    assert not recwarn


def test_the_amount_is_each_files_figure_times_the_rate(estimator, price):
    one = price(estimator, SCAN).amount
    files = {"a/b.sql": f"{SCAN};{SCAN}", "notes.sql": "-- none yet", "a/c.txt": "DROP TABLE t"}
    estimate = price(dataclasses.replace(estimator, rate=0.5, unit="usd"), files)
    assert (estimate.amount, estimate.unit) == (pytest.approx(1.5 * one), "usd")
    assert {"a/b.sql": 2 * one, "notes.sql": 0, "query.sql": one} in estimate.metadata.values()
    assert estimate.metadata["breakdown"] == {"a/b.sql": one, "notes.sql": 0, "query.sql": one / 2}


@pytest.mark.parametrize(
    "sql",
    [
        f"\ufeff-- Größe; it's fine\r\n{SCAN};\r\n".encode(),
        f"-- Größe\r\n{SCAN};\r\n".encode("utf-16"),
        f"\ufeff{SCAN}".encode("utf-16-be"),
        f"-- an old Mac's\r{SCAN}".encode(),
        SCAN.replace(" ", "\N{NO-BREAK SPACE}"),
        f"/* a; b */ {SCAN} -- c; d",
        f";{SCAN};;\n-- the end",
        SCAN.replace("sum(n)", 'sum(n) AS "a;b"'),
        rf"{SCAN} AND 'é;\' <> $$';%s$$",
    ],
)
def test_files_as_people_write_them(estimator, price, sql):
    assert price(estimator, sql).amount == price(estimator, SCAN).amount


def test_a_cross_join_is_dear(estimator, price):
    assert price(estimator, "SELECT sum(a.n + b.n) FROM t a, t b").amount > 1e8


@pytest.mark.parametrize(
    "sql",
    [
        "ANALYZE DELETE FROM t",
        "ANALYZE SELECT nextval('calls')",
        "(ANALYZE) DELETE FROM t",
        "ANALYZE",
        "EXPLAIN ANALYZE DELETE FROM t",
        "COPY t TO '{out}'",
        "SELECT * FROM nowhere",
        "SELEC 1",
        "SELECT 1\0; DROP TABLE t",
        "-- nothing",
        "SELECT 'é'".encode("cp1252"),
    ],
)
def test_what_has_no_plan_is_an_error_that_names_the_file_and_never_runs(
    estimator, price, tmp_path, sql
):
    before, out = price(estimator, SCAN).amount, tmp_path / "out.csv"
    with pytest.raises(ValueError, match="query.sql"):
        price(estimator, sql.format(out=out) if isinstance(sql, str) else sql)
    assert (price(estimator, SCAN).amount, out.exists()) == (before, False)


@pytest.mark.parametrize("files", ["q/**/*.sql", "**/*.sql", "q"])
def test_paths_and_files_mean_the_same_files(estimator, cost_candidate, files):
    candidate = cost_candidate({"q/a.sql": SCAN, "q/sub/b.sql": SCAN})
    estimator = dataclasses.replace(estimator, files=files)
    assert candidate.estimate(estimator, paths=[files]) == candidate.estimate(estimator)


def test_the_case_of_the_extension_does_not_matter(estimator, price):
    assert price(estimator, SCAN).amount * 2 == price(estimator, {"b.SQL": SCAN}).amount


@pytest.mark.parametrize("files", ["*_daily.sql", "*_daily.SQL", "**/?_daily.Sql"])
def test_any_glob_matches_the_ending_in_either_case(estimator, price, files):
    candidate = {"a_daily.sql": SCAN, "B_daily.SQL": SCAN, "weekly.sql": SCAN}
    estimate = price(dataclasses.replace(estimator, files=files), candidate)
    assert list(estimate.metadata["breakdown"]) == ["B_daily.SQL", "a_daily.sql"]


def test_no_sql_at_all_is_an_error(estimator, price):
    with pytest.raises(FileNotFoundError, match=r"No SQL file matches.*\*\*/\*.sql"):
        price(estimator, {"README": ""})


@pytest.mark.parametrize("kind", [DuckDB, PostgreSQL])
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"rate": -1}, "rate must not be negative"),
        ({"files": ["a.sql"]}, "files must be one file, folder or glob"),
        ({"params": "day"}, "params must be a dict or a list"),
    ],
)
def test_a_bad_setting_is_refused_at_once(kind, setting, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kind("", **setting)
