"""Folders, in which one file reads what another creates."""

import pytest

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.testing.conformance.fixtures import BIG, LITTLE, Cost, Fixtures, Needs, Price

_READER = "SELECT n FROM x"


class FolderChecks(Fixtures):
    def test_a_view_is_charged_to_its_readers_in_any_order(self, price: Price, cost: Cost) -> None:
        files = {
            "a.sql": "SELECT n, kind FROM y",
            "b.sql": "CREATE VIEW y AS SELECT n, kind FROM x",
            "c.sql": f"CREATE VIEW x AS {BIG}",
        }
        assert price(files).metadata["breakdown"] == {"a.sql": cost(BIG), "b.sql": 0, "c.sql": 0}

    def test_a_table_is_charged_once(self, price: Price, cost: Cost, needs: Needs) -> None:
        needs("estimates_rows")
        build = "CREATE TABLE x AS SELECT sum(n) AS n FROM big"
        breakdown = price({"a.sql": _READER, "b.sql": build}).metadata["breakdown"]
        assert breakdown["a.sql"] < breakdown["b.sql"] / 50
        assert breakdown["b.sql"] == cost(build)

    def test_a_stored_table_is_charged_once(self, price: Price, cost: Cost) -> None:
        build = "CREATE OR REPLACE TABLE little AS SELECT sum(n) AS n, 1 AS kind FROM big"
        breakdown = price({"a.sql": LITTLE, "b.sql": build}).metadata["breakdown"]
        assert breakdown["a.sql"] < breakdown["b.sql"] / 50
        assert breakdown["b.sql"] == cost(build)

    @pytest.mark.parametrize(
        "other", [f"INSERT INTO little {BIG}", f"CREATE TEMP TABLE little AS {BIG}"]
    )
    def test_no_write_or_temporary_table_crosses_files(self, price: Price, other: str) -> None:
        breakdown = price({"a.sql": other, "b.sql": LITTLE}).metadata["breakdown"]
        assert breakdown["b.sql"] == price(LITTLE).amount

    @pytest.mark.parametrize(
        ("first", "second", "why"),
        [
            ("CREATE VIEW {} AS SELECT 1 AS n", "CREATE VIEW {} AS SELECT 2 AS n", "differently"),
            (
                "CREATE VIEW {} AS SELECT n FROM y",
                "CREATE VIEW y AS SELECT n FROM {}",
                "in a cycle",
            ),
        ],
    )
    def test_with_no_single_definition_the_stored_relation_is_read(
        self, price: Price, first: str, second: str, why: str
    ) -> None:
        def files(name: str) -> dict[str, str]:
            texts = {"a.sql": first, "b.sql": second, "c.sql": "SELECT n FROM {}"}
            return {file: text.format(name) for file, text in texts.items()}

        estimate = price(files("big"))
        assert estimate.amount == price("SELECT n FROM big").amount
        assert why in estimate.metadata["notes"][0]
        with pytest.raises(CannotPriceError, match=f"c.sql .*{why}.* a.sql and b.sql"):
            price(files("x"))

    def test_one_error_names_every_file_and_exclude_leaves_them_out(self, price: Price) -> None:
        files = {"a.sql": "CALL a()", "old/b.sql": _READER, "c_1.sql": "SELEC 1", "d.sql": BIG}
        with pytest.raises(CannotPriceError, match="(?s)a.sql .*c_1.sql .*old/b.sql .*exclude="):
            price(files)
        estimate = price(files, exclude=["a.sql", "old", "c_*.sql"])
        assert list(estimate.metadata["breakdown"]) == ["d.sql"]
        assert estimate.metadata["notes"] == [
            "Excluded, and not priced: a.sql, c_1.sql, old/b.sql."
        ]
