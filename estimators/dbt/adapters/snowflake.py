"""dbt-snowflake."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.dbt.adapters import Adapter, Fields
from kapso_cost.estimators.dbt.in_dbt.offline import Offline
from kapso_cost.estimators.dbt.target import LOGIN_SECONDS, Target

if TYPE_CHECKING:
    from snowflake.connector import SnowflakeConnection

    from kapso_cost.estimators.warehouse import Warehouse

# The values of `authenticator` that no secret is enough for.
_AUTHENTICATORS = {
    "externalbrowser": "a person at a browser",
    "oauth_authorization_code": "a person at a browser",
    "username_password_mfa": "a person with a second factor",
    "workload_identity": "a step that gives the runner that identity",
}


class _Offline(Offline):
    unplanned = (
        *("snowflake_warehouse", "refresh_warehouse", "target_lag", "refresh_mode"),
        "automatic_clustering",
    )
    housekeeping = (
        (r"select current_warehouse\(\) as warehouse", (("warehouse",), [("pretended",)])),
        (r"show parameters like 'query_tag' in session", (("value",), [("",)])),
        (r"show grants on .*", (("privilege", "granted_to", "grantee_name"), ())),
    )

    def column(self, name: str, kind: str) -> Any:
        return super().column(name, "VARCHAR(16777216)" if kind == "VARCHAR" else kind)

    def relation(
        self, database: str | None, schema: str | None, name: str, kind: str | None
    ) -> Any:
        """dbt refuses to add to a table that has another format than its model."""
        plain = kind and kind.removeprefix("iceberg ")
        relation = super().relation(database, schema, name, plain)
        return relation if plain == kind else relation.incorporate(table_format="ICEBERG")


def connection(target: Target) -> "SnowflakeConnection":
    from dbt.adapters.snowflake.connections import SnowflakeCredentials
    from snowflake import connector

    given = target.credentials(SnowflakeCredentials)
    passed = ("account", "database", "schema", "warehouse", "role")
    session = {
        "QUERY_TAG": given.query_tag,
        "S3_STAGE_VPCE_DNS_NAME": given.s3_stage_vpce_dns_name,
    }
    return connector.connect(
        **{key: getattr(given, key) for key in (*passed, "platform_detection_timeout_seconds")},
        **given.auth_args(),
        disable_ocsp_checks=bool(given.insecure_mode),
        session_parameters={key: value for key, value in session.items() if value},
        login_timeout=LOGIN_SECONDS,
        network_timeout=LOGIN_SECONDS,
    )


def _warehouse(target: Target) -> "Warehouse":
    from kapso_cost.estimators.warehouses.snowflake import Snowflake

    return Snowflake(connect=functools.partial(connection, target), rate=1024, unit="GiB")


def _obstacles(fields: Fields) -> Iterator[str]:
    if needed := _AUTHENTICATORS.get(fields.get("authenticator", "").lower()):
        yield f"the profile's authenticator needs {needed}"


ADAPTER = Adapter(
    offline=_Offline,
    warehouse=_warehouse,
    client="dbt.adapters.snowflake",
    catalog_parts=1,
    kind="snowflake",
    query_limit=10,
    is_billed=True,
    key_files={"private_key_path": "SNOWFLAKE_PRIVATE_KEY_PEM"},
    obstacles=_obstacles,
)
