"""Proving that two scripts give the same rows, and never when they do not."""

from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import pytest

from kapso_cost.contract.proof import Proof, Terms
from kapso_cost.estimators.verifying.task import verify_folders
from kapso_cost.estimators.warehouse import Warehouse
from kapso_cost.testing.conformance.fixtures import BIG, LITTLE, Fixtures

Verify = Callable[..., Proof]


class VerifyChecks(Fixtures):
    @pytest.fixture
    def verify(self, warehouse: Warehouse, tmp_path: Path) -> Verify:
        """Verify one script against another. `<DOUBLE>` stands for that type in the dialect."""
        from sqlglot import exp

        def prove(base: str, ours: str, cap: float = 1e12) -> Proof:
            folders = [Path(mkdtemp(dir=tmp_path)) for _ in range(2)]
            for folder, text in zip(folders, (ours, base), strict=True):
                for kind in ("DOUBLE", "TEXT", "BIGINT"):
                    written = exp.DataType.build(kind).sql(warehouse.traits.dialect)
                    text = text.replace(f"<{kind}>", written)
                (folder / "query.sql").write_text(text)
            terms = Terms(cap=cap, seconds=60, show_rows=True)
            return verify_folders(warehouse, folders[0], folders[1], terms)

        return prove

    def test_a_cheaper_rewrite_is_proved_and_measured(self, verify: Verify) -> None:
        proof = verify("SELECT DISTINCT kind AS n FROM big", "SELECT n FROM little ORDER BY n DESC")
        [item] = proof.items
        assert (item.status, item.rows, item.base_rows) == ("same", 10, 10)
        assert 0 < proof.measured < proof.base_measured
        assert proof.measured + proof.base_measured <= proof.spent

    def test_nothing_runs_over_the_cap(
        self, verify: Verify, warehouse: Warehouse, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        ran, run = [], type(warehouse).run

        def recorded(self: Warehouse, connection: Any, statement: Any) -> Any:
            ran.append(statement.sql)
            return run(self, connection, statement)

        monkeypatch.setattr(type(warehouse), "run", recorded)
        proof = verify(BIG, f"{BIG} WHERE n >= 0", cap=0)
        assert proof.over_cap
        assert not proof.same_results
        assert not [sql for sql in ran if "big" in sql and not sql.endswith("LIMIT 0")]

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

    def test_a_changed_write_is_unverifiable(self, verify: Verify) -> None:
        proof = verify(f"INSERT INTO sink {LITTLE}", f"INSERT INTO sink {LITTLE} WHERE n >= 0")
        assert [item.status for item in proof.items] == ["unverifiable"]
        assert not proof.spent
