"""dbt-duckdb."""

import re
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.dbt.adapters import Adapter
from kapso_cost.estimators.dbt.in_dbt.offline import NOTHING, Answer, Offline, Unanswered
from kapso_cost.estimators.dbt.target import Target

if TYPE_CHECKING:
    from kapso_cost.estimators.warehouse import Warehouse


class _Offline(Offline):
    housekeeping = (
        (
            r"select index_name from duckdb_indexes\(\) where database_name = .*",
            (("index_name",), ()),
        ),
        (r"select database_name, schema_name, table_name, constraint_type, .*", NOTHING),
        (r"select database_name, type from duckdb_databases\(\)", NOTHING),
        (r"select type from duckdb_databases\(\) where .*", (("type",), ())),
    )

    def install(self) -> None:
        super().install()
        self._exported = ""
        # A source with a plugin would be loaded through this, as `source()` renders.
        type(self.adapter.connections)._ENV = Unanswered(self)
        self.replace(store_relation=lambda *_, **__: None, get_binding_char=lambda: "?")

    def column(self, name: str, kind: str) -> Any:
        return self.adapter.Column(name, kind)

    def answer(self, sql: str, fetch: bool) -> Answer:
        """An external model is a table that is copied to a file, and a view over that file."""
        if self.node.config.get("materialized") != "external":
            return super().answer(sql, fetch)
        if re.match(r"\s*select count\(\*\) as row_count from \S+__dbt_tmp\S*\s*$", sql):
            return ("row_count",), [(1,)]
        if copy := re.match(r"\s*copy (\S.*?) to '", sql):
            self._exported, sql = copy[1], f"SELECT * FROM {copy[1]}"
        elif self._exported and (view := re.match(r"\s*create or replace view (.*?) as \(", sql)):
            self._exported, sql = "", f"CREATE TABLE {view[1]} CLONE {self._exported}"
        return super().answer(sql, fetch)


def _warehouse(target: Target) -> "Warehouse":
    from kapso_cost.estimators.dbt.duckdb_target import duckdb_of

    return duckdb_of(target)


ADAPTER = Adapter(
    offline=_Offline,
    warehouse=_warehouse,
    client="duckdb",
    catalog_parts=0,
    kind="duckdb",
    query_limit=100_000_000,
)
