"""dbt-trino."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.dbt.adapters import Adapter, Fields
from kapso_cost.estimators.dbt.in_dbt.offline import Offline
from kapso_cost.estimators.dbt.target import LOGIN_SECONDS, Target

if TYPE_CHECKING:
    from trino.dbapi import Connection

    from kapso_cost.estimators.warehouse import Warehouse

_PASSED = ("host", "port", "schema", "roles", "client_tags", "http_headers", "session_properties")


class _Offline(Offline):
    unplanned = ("properties", "client_tags", "http_headers", "grace_period")
    housekeeping = (
        (
            r"select grantee, lower\(privilege_type\) as privilege_type from .*table_privileges .*",
            (("grantee", "privilege_type"), ()),
        ),
    )

    def install(self) -> None:
        super().install()
        # The first two route a model to a cluster, and the last calls Starburst's own service.
        free = ("pre_model_hook", "post_model_hook", "persist_starburst_docs")
        self.replace(**dict.fromkeys(free, lambda *_, **__: None))

    def column(self, name: str, kind: str) -> Any:
        return self.adapter.Column.from_description(name, kind)


def connection(target: Target) -> "Connection":
    from dbt.adapters.trino.connections import TrinoCredentialsFactory
    from trino.dbapi import Connection

    given = target.credentials(TrinoCredentialsFactory)
    return Connection(
        **{key: getattr(given, key) for key in _PASSED},
        user=getattr(given, "impersonation_user", None) or given.user,
        catalog=given.database,
        auth=given.trino_auth(),
        http_scheme=given.http_scheme.value,
        verify=True if given.cert is None else given.cert,
        timezone=given.timezone,
        request_timeout=LOGIN_SECONDS,
    )


def _warehouse(target: Target) -> "Warehouse":
    from kapso_cost.estimators.warehouses.trino import Trino

    return Trino(connect=functools.partial(connection, target))


def _obstacles(fields: Fields) -> Iterator[str]:
    if fields.get("method", "").startswith("oauth"):
        yield "the profile's method needs a person at a browser"
    if fields.get("method") in ("kerberos", "gssapi"):
        yield "the profile's method needs a step that gets a Kerberos ticket"


ADAPTER = Adapter(
    offline=_Offline,
    warehouse=_warehouse,
    client="dbt.adapters.trino",
    catalog_parts=1,
    kind="trino",
    query_limit=100_000_000,
    is_billed=True,
    key_files={key: f"TRINO_{key.upper()}" for key in ("client_certificate", "client_private_key")},
    obstacles=_obstacles,
)
