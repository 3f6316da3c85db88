"""dbt-postgres."""

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.dbt.adapters import Adapter, Fields
from kapso_cost.estimators.dbt.in_dbt.offline import Offline
from kapso_cost.estimators.dbt.target import Target

if TYPE_CHECKING:
    from kapso_cost.estimators.warehouse import Warehouse

_LIBPQ = ("host", "port", "user", "dbname", "password", "connect_timeout", "application_name")
_LIBPQ_TLS = ("sslmode", "sslcert", "sslkey", "sslrootcert")
_LIBPQ_ALIASES = {"database": "dbname", "pass": "password"}
_LOCAL_HOST = re.compile(r"localhost|127\.[\d.]+|::1|/.*")


class _Offline(Offline):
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


def conninfo(target: Target) -> str:
    from kapso_cost.estimators.base import require_extra

    require_extra("postgresql", "psycopg")
    from psycopg.conninfo import make_conninfo

    fields = {_LIBPQ_ALIASES.get(key, key): value for key, value in target.fields.items() if value}
    if role := str(fields.get("role", "")):  # dbt writes it into a SET ROLE, as SQL
        fields["role"] = role[1:-1] if role[0] in "\"'" else role.lower()
    options = [
        f"-c {key}=" + re.sub(r"[\\ ]", r"\\\g<0>", str(fields[key]))
        for key in ("role", "search_path")
        if key in fields
    ]
    # dbt sets the role by a statement, so that alone leaves PGOPTIONS in force.
    if options and "search_path" not in fields and (inherited := os.environ.get("PGOPTIONS")):
        options.insert(0, inherited)
    known = {key: fields[key] for key in (*_LIBPQ, *_LIBPQ_TLS) if key in fields}
    return make_conninfo(**known, options=" ".join(options) or None)


def _warehouse(target: Target) -> "Warehouse":
    from kapso_cost.estimators.warehouses.postgresql.engine import PostgreSQL

    return PostgreSQL(conninfo(target))


def _obstacles(fields: Fields) -> Iterator[str]:
    if _LOCAL_HOST.fullmatch(fields.get("host", "")):
        yield "the profile's host is this machine"
    if not any(map(fields.get, ("password", "pass", "sslkey"))):
        yield "the profile has no password, and GitHub has no ~/.pgpass to take one from"


ADAPTER = Adapter(
    offline=_Offline,
    warehouse=_warehouse,
    client="psycopg",
    catalog_parts=0,
    kind="postgresql",
    query_limit=1_000_000,
    key_files={key: f"PG_{key.upper()}_PEM" for key in ("sslcert", "sslkey", "sslrootcert")},
    obstacles=_obstacles,
)
