"""The methods that a warehouse implements."""

import pytest

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.interface import Relation, Statement
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.reading.names import fold
from kapso_cost.testing.conformance.fixtures import BIG, LITTLE, Cost, Fixtures, Needs


class MethodChecks(Fixtures):
    def test_more_rows_cost_more(self, cost: Cost) -> None:
        assert cost(BIG) > 50 * cost(LITTLE) > 0

    def test_a_plan_counts_rows(self, session: Session, needs: Needs) -> None:
        needs("estimates_rows")
        assert session.plan(Statement(BIG)).rows == pytest.approx(10_000, rel=0.1)

    @pytest.mark.parametrize(
        "sql", ["SELECT n FROM nowhere", "SELECT nothing FROM big", "SELECT ("]
    )
    def test_a_mistake_in_the_sql_is_the_candidates_fault(self, session: Session, sql: str) -> None:
        for method in (session.plan, session.columns, session.run):
            with pytest.raises(CannotPriceError):
                method(Statement(sql))

    def test_it_describes_tables_and_views(self, session: Session) -> None:
        def describe(name: str) -> Relation | None:
            return session.describe(
                (*session.search_path(())[0], fold(name, False, session.traits))
            )

        table, view = describe("big"), describe("upper_view")
        assert table
        assert view
        assert [name.lower() for name in (*table.columns, *view.columns)] == ["n", "kind"] * 2
        assert (table.kind, view.kind) == ("table", "view")
        assert "lower_view" in view.query.lower()
        assert describe("nowhere") is None

    def test_a_columns_type_can_be_cast_to(self, session: Session) -> None:
        sql = "SELECT n, 'a' AS b, n > 1 AS c, CAST('2026-01-01' AS DATE) AS d FROM little"
        columns = session.columns(Statement(sql))
        casts = ", ".join(f"CAST(NULL AS {kind}) AS {name}" for name, kind in columns)
        assert [name.lower() for name, _ in columns] == ["n", "b", "c", "d"]
        assert session.columns(Statement(f"SELECT {casts}")) == columns

    def test_it_runs_a_query_up_to_the_rows_that_are_asked_for(self, session: Session) -> None:
        found = session.run(Statement("SELECT n, kind FROM upper_view ORDER BY n", most_rows=3))
        assert [name.lower() for name, _ in found.columns] == ["n", "kind"]
        assert [tuple(row) for row in found.rows] == [(0, 0), (1, 1), (2, 0)]

    def test_it_runs_no_function_that_it_does_not_know(self, session: Session) -> None:
        with pytest.raises(CannotPriceError):
            session.run(Statement("SELECT elsewhere.own(n) FROM little"))

    def test_pricing_writes_nothing(self, session: Session, cost: Cost) -> None:
        cost(f"INSERT INTO little {BIG}; CREATE TABLE made AS {BIG}; DROP VIEW upper_view")
        assert list(session.run(Statement("SELECT count(*) FROM upper_view")).rows[0]) == [10]
        with pytest.raises(CannotPriceError):
            session.plan(Statement("SELECT n FROM made"))
