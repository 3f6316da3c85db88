"""Proving that two scripts give the same rows, and never when they do not."""

import re
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import pytest

from kapso_cost.contract.proof import Proof, Terms
from kapso_cost.estimators.interface import Statement
from kapso_cost.estimators.proof.task import Folders, verify_folders
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.warehouse import Warehouse
from kapso_cost.testing.conformance.fixtures import BIG, LITTLE, Fixtures

Verify = Callable[..., Proof]


class SameResultsChecks(Fixtures):
    @pytest.fixture
    def verify(self, warehouse: Warehouse, tmp_path: Path) -> Verify:
        """Verify one script against another. `<DOUBLE>` stands for that type in the dialect."""
        from sqlglot import exp

        if type(warehouse).write is Warehouse.write:
            pytest.skip("it has no `write`, so it prices and does not verify")

        def prove(base: str, ours: str, cap: float = 1e12, **terms: Any) -> Proof:
            folders = [Path(mkdtemp(dir=tmp_path)) for _ in range(2)]
            for folder, text in zip(folders, (ours, base), strict=True):
                for kind in ("DOUBLE", "TEXT", "BIGINT"):
                    written = exp.DataType.build(kind).sql(warehouse.traits.dialect)
                    text = text.replace(f"<{kind}>", written)
                (folder / "query.sql").write_text(text)
            limits = Terms(cap=cap, seconds=60, show_rows=True, **terms)
            proof = verify_folders(warehouse, Folders(folders[0], folders[1]), limits).proof
            assert proof
            return proof

        return prove

    @pytest.fixture
    def written(self, warehouse: Warehouse, monkeypatch: pytest.MonkeyPatch) -> list[str]:
        """Each statement that the warehouse is given to write."""
        statements, write = [], type(warehouse).write

        def recorded(self: Warehouse, connection: Any, statement: Any) -> Any:
            statements.append(statement.sql)
            return write(self, connection, statement)

        monkeypatch.setattr(type(warehouse), "write", recorded)
        return statements

    def test_a_cheaper_rewrite_is_proved_and_measured(self, verify: Verify) -> None:
        twice = "SELECT kind, COUNT(*) AS c FROM big WHERE n IN (SELECT n FROM big) GROUP BY kind"
        proof = verify(twice, "SELECT kind, COUNT(*) AS c FROM big GROUP BY kind")
        [item] = proof.items
        assert (item.status, item.rows, item.base_rows) == ("same", 10, 10)
        assert 0 < proof.measured <= proof.base_measured
        assert proof.measured + proof.base_measured <= proof.spent

    def test_a_rewrite_that_holds_only_for_todays_rows_differs(self, verify: Verify) -> None:
        [item] = verify(
            "SELECT COUNT(*) AS c FROM big", "SELECT COUNT(*) * 0 + 10000 AS c FROM big"
        ).items
        assert (item.status, item.reason.startswith("on fewer rows")) == ("differs", True)

    def test_nothing_is_built_over_the_cap(self, verify: Verify, written: list[str]) -> None:
        proof = verify(BIG, f"{BIG} WHERE n >= 0", cap=0)
        assert (proof.over_cap, proof.same_results, written) == (True, False, [])

    def test_rows_count_as_often_as_they_stand(self, verify: Verify) -> None:
        base = "SELECT kind FROM little"
        [item] = verify(base, "SELECT CASE WHEN n < 3 THEN 0 ELSE 1 END AS kind FROM little").items
        assert (item.status, item.missing_rows, item.extra_rows) == ("differs", 2, 2)

    def test_a_difference_names_its_columns_and_shows_its_rows(self, verify: Verify) -> None:
        [item] = verify(BIG, "SELECT n, NULLIF(kind, 10 * n - 27) AS kind FROM big").items
        assert (item.missing_rows, item.extra_rows, item.rows) == (1, 1, 10_000)
        assert [name.lower() for name in item.columns] == ["kind"]
        assert sorted(map(str.lower, item.sample)) == ["+ n=3, kind=null", "- n=3, kind=3"]

    def test_nulls_are_the_same_as_each_other(self, verify: Verify) -> None:
        ours = "SELECT CASE WHEN kind = 1 THEN CAST(kind AS <TEXT>) END AS a FROM little"
        base = "SELECT NULLIF(CAST(kind AS <TEXT>), '0') AS a FROM little"
        assert verify(base, ours).same_results
        assert not verify(base, ours.replace("END", "ELSE '' END")).same_results

    def test_floats_have_a_tolerance(self, verify: Verify) -> None:
        def tenths(formula: str) -> str:
            return f"SELECT {formula} AS x FROM (SELECT CAST(n AS <DOUBLE>) AS f FROM little) AS t"

        assert verify(tenths("f * 3 / 10"), tenths("f / 10 * 3")).same_results
        [item] = verify(tenths("f * 3 / 10"), tenths("f / 10 * 3.00001")).items
        assert (item.status, item.missing_rows) == ("differs", 9)

    def test_large_integers_are_exact(self, verify: Verify) -> None:
        large = "SELECT CAST(n AS <BIGINT>) * 0 + {} AS n FROM little".format
        assert verify(large(2**62), large(2**62 + 1)).items[0].status == "differs"

    def test_both_refs_have_one_clock(self, verify: Verify) -> None:
        audited = "SELECT n, CURRENT_TIMESTAMP AS loaded_at FROM {}".format
        assert verify(audited("upper_view"), audited("little")).items[0].status == "same"

    def test_a_changed_view_is_compared_with_its_readers(self, verify: Verify) -> None:
        script = "CREATE OR REPLACE VIEW lower_view AS {}; SELECT n FROM upper_view".format
        assert verify(script(LITTLE), script(f"{LITTLE} WHERE n >= 0")).items[0].rows == 20
        assert verify(script(LITTLE), script(f"{LITTLE} WHERE n > 0")).items[0].missing_rows == 1

    def test_a_write_is_built_in_a_copy_of_its_table(
        self, verify: Verify, written: list[str], session: Session
    ) -> None:
        insert = f"INSERT INTO sink {LITTLE} WHERE n > {{}}".format
        assert verify(insert(-2), insert(-1)).same_results
        assert verify(insert(-2), insert(0)).items[0].status == "differs"
        assert all(re.match(r"[A-Z ]+ \S*kapso_cost_", sql, re.IGNORECASE) for sql in written)
        assert not session.run(Statement("SELECT n FROM sink")).rows

    def test_it_writes_with_no_function_that_it_does_not_know(self, verify: Verify) -> None:
        [item] = verify(
            LITTLE, "SELECT n, kind FROM little WHERE elsewhere.f(n) = 1", price=0
        ).items
        assert item.status == "unverifiable"
