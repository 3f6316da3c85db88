"""dbt-bigquery."""

import functools
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.dbt.adapters import Adapter
from kapso_cost.estimators.dbt.in_dbt.offline import Answer, Offline
from kapso_cost.estimators.dbt.target import Target

if TYPE_CHECKING:
    from google.cloud import bigquery

    from kapso_cost.estimators.warehouse import Warehouse


class _Offline(Offline):
    unplanned = ("reservation", "enable_refresh", "refresh_interval_minutes", "max_staleness")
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


def client(target: Target) -> "bigquery.Client":
    from dbt.adapters.bigquery.credentials import BigQueryCredentials, create_google_credentials
    from google.api_core.client_options import ClientOptions
    from google.cloud import bigquery

    # dbt's own function for this would open a browser when there is no login.
    given = target.credentials(BigQueryCredentials)
    return bigquery.Client(
        given.execution_project,
        create_google_credentials(given),
        location=given.location,
        client_options=ClientOptions(given.api_endpoint, quota_project_id=given.quota_project),
    )


def _warehouse(target: Target) -> "Warehouse":
    from kapso_cost.estimators.warehouses.bigquery import BigQuery

    return BigQuery(client=functools.partial(client, target), unit="usd")


def _datasets(connection: "bigquery.Client", project: str) -> Iterable[str]:
    from kapso_cost.estimators.warehouses.bigquery import datasets

    return datasets(connection, project)


ADAPTER = Adapter(
    offline=_Offline,
    warehouse=_warehouse,
    client="dbt.adapters.bigquery",
    catalog_parts=2,
    list_schemas=_datasets,
    kind="bigquery",
    query_limit=0.1,
    is_billed=True,
    key_files={"keyfile": "GCP_KEY_JSON"},
    logs_in_as_its_kind=lambda fields: fields.get("method") == "oauth",
)
