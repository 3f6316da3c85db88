"""From the fields of a dbt target to a warehouse that logs in as dbt would."""

import contextlib
import importlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.base import require_extra
from kapso_cost.estimators.sql.names import quoted
from kapso_cost.estimators.sql.tokens import literal, render
from kapso_cost.estimators.warehouse import Warehouse
from kapso_cost.estimators.warehouses.bigquery import BigQuery
from kapso_cost.estimators.warehouses.duckdb import DuckDB
from kapso_cost.estimators.warehouses.postgresql import PostgreSQL
from kapso_cost.estimators.warehouses.snowflake import Snowflake

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection
    from google.cloud import bigquery
    from snowflake.connector import SnowflakeConnection

_UNITS = {"bigquery": "usd", "duckdb": "credits", "postgres": "credits", "snowflake": "GiB"}

_SECONDS = 15
_LIBPQ = ("host", "port", "user", "dbname", "password", "connect_timeout", "application_name")
_LIBPQ_TLS = ("sslmode", "sslcert", "sslkey", "sslrootcert")
_LIBPQ_ALIASES = {"database": "dbname", "pass": "password"}
_REMOTE = re.compile(r"md:|motherduck:|\w+://")
# They would have a read-only connection write, or reach past the machine.
_NOT_FOR_READING = re.compile(r"access_mode|temp_directory|.*(external|install|log_|profil).*")


@dataclass(frozen=True)
class Target:
    """No message quotes a value of `fields`."""

    fields: Mapping[str, Any] = field(repr=False)
    project: Path  # the caller's, which its relative paths lead from
    where: str = "dbt's target"

    def warehouse(self, adapter: str, unit: str | None, scratch: Path) -> Warehouse:
        unit = unit or _UNITS[adapter]
        if adapter == "bigquery":
            return BigQuery(client=self.bigquery_client, unit=unit)
        if adapter == "snowflake":
            return Snowflake(connect=self.snowflake_connection, rate=1024, unit=unit)
        if adapter == "postgres":
            return PostgreSQL(self.postgresql_conninfo(), unit=unit)
        is_in_memory = str(self.fields.get("path") or ":memory:").startswith(":memory:")
        file = scratch / "memory.duckdb" if is_in_memory else self.duckdb_file()
        if not file.exists():  # as it is before the first `dbt run`
            file = _empty_database(scratch / file.name)
        folders = [self.project, self.project / self.fields.get("external_root", ".")]
        # DuckDB checks a relative path from the current folder, and then looks in the project's.
        folders += [Path(each.name) for each in self.project.iterdir() if each.is_dir()]
        return _ProfiledDuckDB(file, allowed_directories=folders, unit=unit, target=self)

    def duckdb_file(self) -> Path:
        path = str(self.fields.get("path") or ":memory:")
        if path.startswith(":memory:") or _REMOTE.match(path):
            raise ValueError(f"{self.where} has no local file as its path, so no tables to plan on")
        return self.project / Path(path).expanduser()

    def postgresql_conninfo(self) -> str:
        require_extra("postgresql", "psycopg")
        from psycopg.conninfo import make_conninfo

        fields = {
            _LIBPQ_ALIASES.get(key, key): value for key, value in self.fields.items() if value
        }
        if role := str(fields.get("role", "")):  # dbt writes it into a SET ROLE, as SQL
            fields["role"] = role[1:-1] if role[0] in "\"'" else role.lower()
        options = [
            f"-c {key}=" + re.sub(r"[\\ ]", r"\\\g<0>", str(fields[key]))
            for key in ("role", "search_path")
            if key in fields
        ]
        known = {key: fields[key] for key in (*_LIBPQ, *_LIBPQ_TLS) if key in fields}
        return make_conninfo(**known, options=" ".join(_with_inherited(options, fields)) or None)

    def bigquery_client(self) -> "bigquery.Client":
        from dbt.adapters.bigquery.credentials import BigQueryCredentials, create_google_credentials
        from google.api_core.client_options import ClientOptions
        from google.cloud import bigquery

        # dbt's own function for this would open a browser when there is no login.
        given = self._credentials(BigQueryCredentials)
        return bigquery.Client(
            given.execution_project,
            create_google_credentials(given),
            location=given.location,
            client_options=ClientOptions(given.api_endpoint, quota_project_id=given.quota_project),
        )

    def snowflake_connection(self) -> "SnowflakeConnection":
        from dbt.adapters.snowflake.connections import SnowflakeCredentials
        from snowflake import connector

        given = self._credentials(SnowflakeCredentials)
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
            login_timeout=_SECONDS,
            network_timeout=_SECONDS,
        )

    def _credentials(self, adapters_class: Any) -> Any:
        try:
            return adapters_class.from_dict(adapters_class.translate_aliases(dict(self.fields)))
        except (LookupError, ValueError, RuntimeError):
            raise ValueError(f"{self.where} is not valid; `dbt debug` says why") from None


@dataclass(frozen=True, kw_only=True)
class _ProfiledDuckDB(DuckDB):
    """With the target's settings, extensions and local attachments. Its plugins are not run."""

    target: Target

    def _connect(self, config: Any) -> "DuckDBPyConnection":
        import duckdb

        fields, project = self.target.fields, self.target.project
        connection = super()._connect(config)
        for extension in fields.get("extensions") or ():
            name = extension if isinstance(extension, str) else extension["name"]
            with contextlib.suppress(duckdb.Error):  # a query that needs it will say so
                connection.load_extension(name)
        settings = {
            "file_search_path": project,
            **fields.get("config_options", {}),
            **fields.get("settings", {}),
        }
        for name, value in settings.items():
            if re.fullmatch(r"\w+", name) and not _NOT_FOR_READING.fullmatch(name.lower()):
                with contextlib.suppress(duckdb.Error):  # one of an extension that is not there
                    connection.execute(f"SET GLOBAL {name} = ?", [str(value)])
        for attached in fields.get("attach") or ():
            if (path := project / Path(attached["path"]).expanduser()).is_file():
                alias = render(quoted(attached.get("alias") or path.stem, self.traits))
                file = literal(str(path), self.traits)
                connection.execute(f"ATTACH IF NOT EXISTS {file} AS {alias} (READ_ONLY)")
        return connection


def import_clients(adapter: str) -> None:
    """Import what a warehouse for this adapter will need, which takes seconds."""
    clients = {"duckdb": "duckdb", "postgres": "psycopg"}
    for name in (f"sqlglot.dialects.{adapter}", clients.get(adapter, f"dbt.adapters.{adapter}")):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)


def _with_inherited(options: list[str], fields: Mapping[str, Any]) -> list[str]:
    """dbt sets the role by a statement, so that alone leaves PGOPTIONS in force."""
    is_kept = options and "search_path" not in fields
    return [*filter(None, [os.environ.get("PGOPTIONS")]), *options] if is_kept else options


def _empty_database(path: Path) -> Path:
    require_extra("duckdb", "duckdb")
    import duckdb

    duckdb.connect(path).close()
    return path
