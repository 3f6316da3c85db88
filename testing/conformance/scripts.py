"""Scripts of many statements."""

import pytest

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.testing.conformance.fixtures import BIG, LITTLE, Cost, Fixtures, Needs, Price

_HOUSEKEEPING = """
    BEGIN; COMMIT; BEGIN TRANSACTION; ROLLBACK;
    GRANT SELECT ON big TO analyst; REVOKE ALL ON big FROM analyst;
    COMMENT ON TABLE big IS 'SELECT; BEGIN';
    CREATE TABLE later (n INT NOT NULL, price DECIMAL(9, 2), PRIMARY KEY (n));
    CREATE OR REPLACE VIEW pairs AS SELECT a.n FROM big a, big b;
    CREATE FUNCTION twice(n INT) RETURNS INT RETURN 2 * n;
    ALTER TABLE little ADD COLUMN extra INT;
    TRUNCATE TABLE sink; DROP TABLE IF EXISTS sink CASCADE;
    CREATE SCHEMA IF NOT EXISTS reports
"""
_PAIRS = "SELECT sum(p.n + q.n) FROM {0} p, {0} q"


class ScriptChecks(Fixtures):
    def test_housekeeping_costs_nothing(self, cost: Cost) -> None:
        assert cost(f"{_HOUSEKEEPING}; {BIG}") == cost(BIG)

    @pytest.mark.parametrize(
        "sql",
        [
            f"BEGIN {BIG}; END",
            "CALL rebuild()",
            "COPY big FROM 'file'",
            "SET ROLE analyst",
            f"CREATE VIEW v AS {BIG}; ROLLBACK",
            "CREATE VIEW v AS SELECT n FROM WHERE",
            "SET work_mem = '1GB'\nUPDATE big SET kind = 1",
            f"DROP TABLE IF EXISTS x\nCREATE TABLE x AS {BIG}",
            f"TRUNCATE TABLE sink\nINSERT INTO sink {BIG}",
            "GRANT SELECT, UPDATE ON big TO analyst\nDELETE FROM big",
            f"CREATE TABLE x (n INT)\n{BIG}",
            f"CREATE VIEW v AS {LITTLE}\nUPDATE big SET kind = 1",
            f"ALTER TABLE big ADD COLUMN extra INT\n{BIG}",
        ],
    )
    def test_what_may_hide_work_is_refused_by_line(self, cost: Cost, sql: str) -> None:
        with pytest.raises(CannotPriceError, match="query.sql cannot be priced: .* on line 3"):
            cost(f"SELECT 1;\n-- next\n{sql}")

    def test_a_setting_that_reads_a_table_is_not_free(self, cost: Cost) -> None:
        assert cost("SET x = (SELECT max(n + kind) FROM big)") >= cost(BIG)

    @pytest.mark.parametrize(
        "sql",
        [
            f"CREATE TABLE report AS {BIG}",
            f"CREATE TABLE IF NOT EXISTS sink AS ({BIG})",
            f"CREATE TEMP TABLE report (a, b) AS {BIG}",
            f"INSERT INTO sink (n, kind) {BIG}",
        ],
    )
    def test_storing_a_query_costs_that_query(self, cost: Cost, sql: str) -> None:
        assert 1 <= cost(sql) / cost(BIG) <= 1.5

    @pytest.mark.parametrize(
        "sql",
        [
            "UPDATE big SET kind = kind + 1 WHERE n >= 0",
            "UPDATE little SET kind = (SELECT sum(b.n) FROM big b) WHERE n >= 0",
            "DELETE FROM big WHERE n + kind > 0",
            "MERGE INTO little USING big b ON little.n = b.n + b.kind "
            "WHEN MATCHED THEN UPDATE SET kind = b.kind",
        ],
    )
    def test_a_write_costs_at_least_what_it_reads(self, cost: Cost, sql: str) -> None:
        assert cost(sql) >= cost(BIG)

    @pytest.mark.parametrize(
        "reader",
        [
            "SELECT sum(v.n) FROM v",
            "SELECT sum(x.n) FROM (SELECT 1 AS one) o, v AS x",
            "WITH w AS (SELECT n FROM v) SELECT sum(n) FROM w",
            "SELECT (SELECT sum(n) FROM v), 'FROM v' IS DISTINCT FROM 'v'",
        ],
    )
    def test_a_view_is_charged_to_its_reader(self, price: Price, reader: str) -> None:
        estimate = price(f"CREATE VIEW v AS {BIG}; {reader}")
        assert estimate.amount >= price(BIG).amount
        assert estimate.metadata["notes"] == []

    def test_a_temporary_tables_work_is_charged_once(self, cost: Cost, needs: Needs) -> None:
        needs("estimates_rows")
        build = "CREATE TEMP TABLE x AS SELECT sum(n) AS n FROM big"
        assert cost(f"{build}; SELECT n FROM x") == pytest.approx(cost(build), rel=0.01)

    def test_a_table_holds_what_was_put_into_it(self, cost: Cost) -> None:
        for fill, table in [
            (f"CREATE TEMP TABLE x (n INT, kind INT); INSERT INTO x {BIG}", "x"),
            (f"INSERT INTO little {BIG}", "little"),
            (f"INSERT INTO sink {BIG}", "sink"),
        ]:
            read = cost(f"{fill}; {_PAIRS.format(table)}") - cost(fill)
            assert 0.5 < read / cost(_PAIRS.format("big")) < 3

    @pytest.mark.parametrize(
        "change",
        [
            f"CREATE OR REPLACE VIEW x AS {BIG}",
            f"DROP VIEW x; CREATE TABLE x AS {BIG}",
            f"DROP VIEW x; CREATE TABLE x (n INT, kind INT); INSERT INTO x {BIG}",
        ],
    )
    def test_a_view_shows_what_is_under_it_when_it_is_read(self, cost: Cost, change: str) -> None:
        before = f"CREATE VIEW x AS {LITTLE}; CREATE VIEW y AS SELECT n FROM x; {change}"
        assert cost(f"{before}; SELECT n FROM y") - cost(before) > cost(BIG) / 2

    @pytest.mark.parametrize(
        "change", [f"CREATE OR REPLACE VIEW lower_view AS {BIG}", f"INSERT INTO little {BIG}"]
    )
    def test_a_stored_view_shows_a_change_under_it(self, cost: Cost, change: str) -> None:
        assert cost(f"{change}; SELECT n FROM upper_view") - cost(change) > cost(BIG) / 2

    def test_a_rebuilt_table_is_read_at_its_new_size(self, cost: Cost, needs: Needs) -> None:
        needs("estimates_rows")
        swap = f"CREATE TABLE fresh AS {BIG}; DROP TABLE little; ALTER TABLE fresh RENAME TO little"
        assert cost(f"{swap}; {LITTLE}") - cost(swap) > cost(BIG) / 2

    def test_a_rough_size_is_noted(self, price: Price) -> None:
        [note] = price(f"CREATE OR REPLACE TABLE little AS {BIG}; {LITTLE}").metadata["notes"]
        assert "reads little at its" in note.lower()

    def test_a_view_that_reads_itself_is_named(self, cost: Cost) -> None:
        views = "CREATE VIEW v AS SELECT n FROM w; CREATE VIEW w AS SELECT n FROM v"
        with pytest.raises(CannotPriceError, match="(?i)the view v reads itself"):
            cost(f"{views}; SELECT n FROM v")

    def test_a_definition_hides_a_stored_table_until_it_is_dropped(self, cost: Cost) -> None:
        shadow = f"CREATE TEMP VIEW big AS {LITTLE}"
        assert cost(f"{shadow}; {BIG}") == cost(LITTLE)
        assert cost(f"{shadow}; DROP VIEW big; {BIG}") == cost(BIG)

    def test_a_temporary_view_may_read_the_table_that_it_hides(self, cost: Cost) -> None:
        assert cost(f"CREATE TEMP VIEW big AS {BIG}; {BIG}") == cost(BIG)

    def test_a_with_query_hides_a_definition_only_in_its_scope(self, cost: Cost) -> None:
        hidden = "WITH v AS (SELECT 1 AS n) SELECT n FROM v"
        assert cost(f"CREATE VIEW v AS {BIG}; {hidden}") == cost(hidden)
        assert cost(f"CREATE VIEW v AS {BIG}; SELECT v.n FROM ({hidden}) one, v") >= cost(BIG)

    def test_no_string_of_a_refused_statement_is_shown(self, cost: Cost) -> None:
        for sql in ["CALL log_in(/* s3cret */ 's3cret')", "SELECT 's3cret' FROM WHERE 's3cret'"]:
            with pytest.raises(CannotPriceError) as caught:
                cost(sql)
            assert "s3cret" not in str(caught.value)
