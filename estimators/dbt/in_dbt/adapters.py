"""What each of dbt's adapters does beside sending SQL."""

import re
from typing import Any

from kapso_cost.estimators.dbt.in_dbt import ADAPTERS
from kapso_cost.estimators.dbt.in_dbt.channel import Channel
from kapso_cost.estimators.dbt.in_dbt.offline import NOTHING, Answer, Offline, Unanswered


class Postgres(Offline):
    housekeeping = (
        (
            r"select grantee, privilege_type from .*role_table_grants where grantor = .*",
            (("grantee", "privilege_type"), ()),
        ),
    )

    def column(self, name: str, kind: str) -> Any:
        """As information_schema has it."""
        return super().column(
            name, "ARRAY" if kind.endswith("[]") else re.sub(r"\(\d\) ", " ", kind)
        )


class DuckDB(Offline):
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


class Snowflake(Offline):
    housekeeping = (
        (r"select current_warehouse\(\) as warehouse", (("warehouse",), [("pretended",)])),
        (r"show parameters like 'query_tag' in session", (("value",), [("",)])),
        (r"show grants on .*", (("privilege", "granted_to", "grantee_name"), ())),
    )

    def column(self, name: str, kind: str) -> Any:
        return super().column(name, "VARCHAR(16777216)" if kind == "VARCHAR" else kind)


class BigQuery(Offline):
    housekeeping = (
        (
            r"select privilege_type, grantee from .*INFORMATION_SCHEMA.OBJECT_PRIVILEGES .*",
            (("privilege_type", "grantee"), ()),
        ),
    )

    def install(self) -> None:
        from dbt.adapters.bigquery import clients

        super().install()
        clients._create_bigquery_client = lambda *_: self.refuse("a new client")
        free = ("update_columns", "update_table_description", "grant_access_to")
        self.replace(
            drop_relation=lambda relation: self.send(f"DROP TABLE IF EXISTS {relation.render()}"),
            drop_schema=lambda relation: None,
            rename_relation=lambda old, new: self.send(f"ALTER TABLE {old} RENAME TO {new}"),
            copy_table=self.copy_table,
            alter_table_add_remove_columns=self.alter_columns,
            # A new field inside a STRUCT is free, and shows as a change of its column's type.
            sync_struct_columns=lambda mode, source, target, changes: changes,
            is_replaceable=lambda *_, **__: True,  # and dropping it first would be free
            get_columns_in_select_sql=lambda sql: [
                self.column(*c) for c in self.ask("columns_of", sql)
            ],
            get_dataset_location=lambda _: self.adapter.config.credentials.location or "US",
            **dict.fromkeys(free, lambda *_, **__: None),
        )

    def send(self, sql: str) -> None:
        self.ask("execute", sql, False)

    def answer(self, sql: str, fetch: bool) -> Answer:
        """With `copy_partitions`, dbt lists the new partitions and copies each, which is free."""
        if fetch and re.fullmatch(r"(?s)\s*select distinct .*\sfrom \S+__dbt_tmp\S*\s*", sql):
            self.send(sql)
            return ("partition",), ()
        return super().answer(sql, fetch)

    def copy_table(self, source: Any, destination: Any, materialization: str) -> str:
        sources = source if isinstance(source, list) else [source]
        if "$" not in destination.identifier:  # which names one partition
            rows = " UNION ALL ".join(f"SELECT * FROM {each}" for each in sources)
            appends = materialization == "incremental"
            head = f"INSERT INTO {destination}" if appends else f"CREATE TABLE {destination} AS"
            self.ask("free", f"{head} {rows}")
        return "COPY TABLE"

    def alter_columns(self, relation: Any, add_columns: Any, remove_columns: Any) -> None:
        changes = [f"DROP COLUMN `{c.name}`" for c in remove_columns or () if "." not in c.name]
        changes += [
            f"ADD COLUMN `{c.name}` {c.data_type}" for c in add_columns or () if "." not in c.name
        ]
        if changes:
            self.send(f"ALTER TABLE {relation.render()} {', '.join(changes)}")

    def column(self, name: str, kind: str) -> Any:
        return self.adapter.Column.create_from_field(_schema_field(name, kind))


def _schema_field(name: str, kind: str) -> Any:
    from google.cloud.bigquery import SchemaField
    from sqlglot import exp

    def field(name: str, parsed: Any, mode: str = "NULLABLE") -> Any:
        if parsed.is_type("array"):
            return field(name, parsed.expressions[0], "REPEATED")
        if parsed.is_type("struct"):
            inner = [field(each.name, each.args["kind"]) for each in parsed.expressions]
            return SchemaField(name, "RECORD", mode, fields=inner)
        return SchemaField(name, parsed.sql("bigquery").partition("(")[0], mode)

    return (
        field(name, exp.DataType.build(kind, "bigquery"))
        if "<" in kind
        else SchemaField(name, kind)
    )


def offline_for(adapter: Any, channel: Channel) -> Offline:
    known = dict(zip(ADAPTERS, [BigQuery, DuckDB, Postgres, Snowflake], strict=True))
    if adapter.type() not in known:
        listed = ", ".join(f"dbt-{name}" for name in ADAPTERS)
        raise NotImplementedError(
            f"we know only {listed}, and the target is of the type {adapter.type()}"
        )
    return known[adapter.type()](adapter, channel)
