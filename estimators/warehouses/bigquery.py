"""BigQuery's on-demand bill, from dry runs."""

import contextlib
import datetime
import decimal
import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.toolkit import (
    TIB,
    AccessDenied,
    CannotPriceError,
    Name,
    Plan,
    Relation,
    Rows,
    Statement,
    Traits,
    Warehouse,
    as_create,
    calls_in,
    find,
    lex,
    one_line,
    outline,
    reads_under,
    refuse_to_run,
    render,
    require_extra,
)

if TYPE_CHECKING:
    from google.cloud import bigquery

_MIB = 2**20
_MINIMUM = 10 * _MIB  # for each table that a query reads
_MOST_TABLES_LISTED = 50
_REQUEST_SECONDS = 15
_RETRY_SECONDS = 10
_UPPER_BOUND = "The dry run gives an upper bound, as it does for a clustered table."
_NO_BYTES = "The dry run reads no bytes of its tables, so it is priced at their minimum."
_BILLED_ELSEWHERE = re.compile(
    r"\b(EXTERNAL_QUERY|AI \. \w+|ML \. (GENERATE|ANNOTATE|UNDERSTAND|TRANS[LC]|PROCESS)\w*) \("
)
_BUILT_IN = re.compile(r"(?!external_query$)((net|hll_count|kll_quantiles|keys|aead)\.)?[^.]+")
# The reasons for which a job fails whatever its SQL says.
_NOT_THE_SQL = (
    r"rateLimit|quotaExceeded|billingNotEnabled|accessNotConfigured|bigquery\.jobs\.create"
)
_CREATE = re.compile(r"(?i)^CREATE\s+(OR\s+REPLACE\s+)?")
_SESSIONS: "dict[bigquery.Client, str]" = {}  # the session of each open client that has one
_STANDARD_NAMES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL"}
_TYPES: dict[type, str] = {  # a subclass comes before its base
    bool: "BOOL",
    int: "INT64",
    float: "FLOAT64",
    decimal.Decimal: "NUMERIC",
    str: "STRING",
    bytes: "BYTES",
    datetime.datetime: "TIMESTAMP",
    datetime.date: "DATE",
    datetime.time: "TIME",
}


TRAITS = Traits(
    dialect="bigquery",
    figure="bytes_billed",
    basis="BigQuery's dry run: bytes billed on demand",
    per=TIB,
    workers=8,
    plans_writes=True,
    checks_constraints=False,
    exact_text="FORMAT('%T', {})",
    row_hash="CAST(FARM_FINGERPRINT(FORMAT('%T', ({}))) AS BIGNUMERIC)",
    like="LIKE {} OPTIONS ( require_partition_filter = false )",
    nests_recursion=False,
    catalog_depth=2,
    is_the_bill=True,
    temporary_schemas=("_session",),
    placeholder=r"(?<!@)@(\w+)|(\?)",
    marker="{text}",
    setup=r"CREATE( OR REPLACE)? TEMP(ORARY)?( AGGREGATE)? FUNCTION\b",
    variable=r"DECLARE \w+ |SET (\w+ =|\() ",
    free=r"ALTER SCHEMA [^(]* SET OPTIONS\b|CREATE( OR REPLACE)? ROW ACCESS POLICY ",
    refused=r"SET @ ?@ ?(DATASET|LOCATION)",
)


@dataclass(frozen=True)
class BigQuery(Warehouse):
    """The bytes that the SQL in `files` would be billed for on demand, at `rate` for each TiB.

    `client` is a function that returns a `bigquery.Client`. Without it, Google's default
    credentials are used. `dataset` is where a bare table name is looked for.
    """

    project: str | None = None
    _: KW_ONLY
    location: str | None = None
    dataset: str | None = None
    client: "Callable[[], bigquery.Client] | None" = field(default=None, repr=False)
    rate: float = 6.25
    unit: str = "usd"

    traits = TRAITS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.client is not None and not callable(self.client):
            raise TypeError("client must be a function that returns a client: write `lambda: ...`")

    @contextlib.contextmanager
    def open(self) -> Iterator["bigquery.Client"]:
        require_extra("bigquery", "google.cloud.bigquery", "sqlglot", python="3.11")
        from google.cloud import bigquery

        with _translated():
            client = self.client() if self.client else bigquery.Client(self.project)
        with contextlib.closing(client):
            try:
                yield client
            finally:
                if client in _SESSIONS:  # whose temporary tables are billed until it ends
                    with contextlib.suppress(CannotPriceError, ConnectionError):
                        self._job(client, Statement("CALL BQ.ABORT_SESSION()"))
                    del _SESSIONS[client]

    def plan(self, connection: "bigquery.Client", statement: Statement) -> Plan:
        if call := _BILLED_ELSEWHERE.search(outline(lex(_text(statement), TRAITS))):
            name = call[1].replace(" ", "")
            raise CannotPriceError(f"a dry run leaves out what {name} is billed for")
        # The client has no property for the accuracy, or for row-level security.
        job = self._job(connection, statement, dry_run=True)
        return _billed(job._properties.get("statistics", {}))

    def describe(self, connection: "bigquery.Client", name: Name) -> Relation | None:
        from google.api_core.exceptions import NotFound
        from google.cloud.bigquery import DatasetReference

        if len(name) != 3 or "*" in name[2] or "INFORMATION_SCHEMA" in map(str.upper, name):
            return None
        with _translated(), contextlib.suppress(NotFound):
            table = DatasetReference(name[0], name[1]).table(name[2])
            return _relation(connection.get_table(table, **_limits()))
        return None

    def run(self, connection: "bigquery.Client", statement: Statement) -> Rows:
        return self._run(connection, statement)

    def write(self, connection: "bigquery.Client", statement: Statement) -> Rows:
        is_first = not self.scratch and connection not in _SESSIONS
        return self._run(connection, replace(statement, most_rows=0), create_session=is_first)

    def _run(self, connection: "bigquery.Client", statement: Statement, **limits: object) -> Rows:
        refuse_to_run(self._unsafe(connection, statement))
        limits["job_timeout_ms"] = round(statement.seconds * 1000)
        if statement.ceiling is not None:  # below the least bill, it would stop every query
            limits["maximum_bytes_billed"] = max(math.ceil(statement.ceiling), _MINIMUM)
        job = self._job(connection, statement, **limits)
        with _translated():
            found = job.result(
                max_results=statement.most_rows,
                timeout=statement.seconds + _REQUEST_SECONDS,
                retry=_limits()["retry"],
                job_retry=None,
            )
            rows = [tuple(row) for row in found] if statement.most_rows else []
        if job.session_info:
            _SESSIONS[connection] = job.session_info.session_id
        return Rows(_columns(found.schema), rows, job.total_bytes_billed or 0)

    def columns(
        self, connection: "bigquery.Client", statement: Statement
    ) -> Sequence[tuple[str, str]]:
        if not (schema := self._job(connection, statement, dry_run=True).schema):
            raise CannotPriceError("the dry run gives no columns")
        return _columns(schema)

    def search_path(
        self, connection: "bigquery.Client", setup: tuple[str, ...]
    ) -> Sequence[tuple[str, str]]:
        usual = connection.default_query_job_config
        if not self.dataset and usual and usual.default_dataset:
            return [(usual.default_dataset.project, usual.default_dataset.dataset_id)]
        project, _, dataset = (self.dataset or "").rpartition(".")
        return [(project or self.project or connection.project, dataset)]

    def calls(self, connection: "bigquery.Client", statement: Statement) -> set[Name]:
        @functools.cache
        def tables() -> set[Name]:
            """A dry run lists even those under an authorized view, but lists no view."""
            create = as_create(lex(statement.sql, TRAITS))
            query = replace(statement, sql=render(create.query)) if create else statement
            listed = self._job(connection, query, dry_run=True).referenced_tables
            return {(each.project, each.dataset_id, each.table_id) for each in listed}

        reads = reads_under(self, connection, statement, lambda name: name in tables())
        return {name for sql in reads.queries for name in calls_in(sql, TRAITS)}

    def _unsafe(self, client: "bigquery.Client", statement: Statement) -> set[str]:
        """The calls that are not built in. A temporary function in SQL counts as its body."""
        calls, own = self.calls(client, statement), set[str]()
        for function in (lex(text, TRAITS) for text in statement.setup):
            start = find(function, "(")
            calls |= calls_in(function[start:], TRAITS)
            if find(function, "LANGUAGE", "REMOTE") < len(function):
                own.add(function[start - 1].text)
        names = (".".join(name).removeprefix("safe.") for name in calls)
        return own | {name for name in names if not _BUILT_IN.fullmatch(name)}

    def _job(self, client: "bigquery.Client", statement: Statement, **settings: object) -> Any:
        from google.cloud import bigquery

        config = bigquery.QueryJobConfig(use_query_cache=False, **settings)
        config.query_parameters = [_parameter(*each) for each in statement.params]
        if self.dataset:
            config.default_dataset = ".".join(self.search_path(client, ())[0])
        if client in _SESSIONS:  # where a temporary function outlasts its job
            config.connection_properties = [
                bigquery.ConnectionProperty("session_id", _SESSIONS[client])
            ]
            setup = (_CREATE.sub("CREATE OR REPLACE ", each) for each in statement.setup)
            statement = replace(statement, setup=tuple(setup))
        with _translated():
            return client.query(
                _text(statement),
                config,
                project=self.project or client.project,
                location=self.location,
                job_retry=None,  # any other value turns on ten minutes of retries
                **_limits(),
            )


def _text(statement: Statement) -> str:
    """A query after its temporary functions, which BigQuery still takes for one query."""
    return ";\n".join([*statement.setup, statement.sql])


def datasets(client: "bigquery.Client", project: str) -> list[str]:
    """Those of every region. INFORMATION_SCHEMA.SCHEMATA lists only one region's."""
    with _translated():
        return [each.dataset_id for each in client.list_datasets(project, True, **_limits())]


def _limits() -> dict[str, Any]:
    from google.cloud.bigquery import DEFAULT_RETRY

    return {"timeout": _REQUEST_SECONDS, "retry": DEFAULT_RETRY.with_timeout(_RETRY_SECONDS)}


def _relation(table: "bigquery.Table") -> Relation:
    columns = dict(_columns(table.schema))
    partitions = table.time_partitioning or table.range_partitioning
    key = partitions and (partitions.field or "_PARTITIONTIME")
    first = "'0001-01-01'" if table.time_partitioning else "-9223372036854775807"
    is_required = table.require_partition_filter or getattr(
        partitions, "require_partition_filter", None
    )
    return Relation(
        columns,
        table.view_query or table.mview_query or "",
        (table.table_type or "table").lower().replace("_", " "),
        frozenset(filter(None, [key, *(table.clustering_fields or ())])),
        f"({key} IS NULL OR {key} >= {first})" if key and is_required else "",
    )


def _columns(schema: Sequence[Any]) -> list[tuple[str, str]]:
    def kind(column: Any) -> str:
        name = str(_STANDARD_NAMES.get(column.field_type, column.field_type))
        if column.fields:
            inner = (f"`{field}` {kind}" for field, kind in _columns(column.fields))
            name = f"STRUCT<{', '.join(inner)}>"
        return f"ARRAY<{name}>" if column.mode == "REPEATED" else name

    return [(column.name, kind(column)) for column in schema]


def _billed(statistics: Mapping[str, Any]) -> Plan:
    figures = statistics.get("query", {})
    accuracy = figures.get("totalBytesProcessedAccuracy", "PRECISE")
    if statistics.get("rowLevelSecurityStatistics", {}).get("rowLevelSecurityApplied"):
        raise CannotPriceError("row-level security hides the bytes that it reads")
    if figures.get("totalBytesProcessed") is None:
        raise CannotPriceError("the dry run gives no figure")
    if accuracy == "LOWER_BOUND":
        raise CannotPriceError(
            "the dry run gives only a lower bound, as it does for an external table"
        )
    if accuracy not in ("PRECISE", "UPPER_BOUND"):
        raise CannotPriceError(f"the accuracy of the dry run's figure is {accuracy}")
    scanned, tables = int(figures["totalBytesProcessed"]), len(figures.get("referencedTables", ()))
    minimum = _MINIMUM * max(tables, scanned > 0)
    if tables >= _MOST_TABLES_LISTED and scanned < minimum:
        raise CannotPriceError(
            "the dry run may not list all of its tables, each of which has a minimum"
        )
    notes = [_UPPER_BOUND] if accuracy == "UPPER_BOUND" else []
    notes += [_NO_BYTES] if tables and not scanned else []
    return Plan(float(max(math.ceil(scanned / _MIB) * _MIB, minimum)), notes=tuple(notes))


def _parameter(marker: str, value: Any) -> Any:
    from google.cloud import bigquery

    name = None if marker == "?" else marker[1:]
    if isinstance(value, list | tuple):
        return bigquery.ArrayQueryParameter(name, _type_of(value[0] if value else ""), list(value))
    return bigquery.ScalarQueryParameter(name, _type_of(value), value)


def _type_of(value: object) -> str:
    for kind, name in _TYPES.items():
        if isinstance(value, kind):
            return name
    raise CannotPriceError(f"BigQuery has no type for a parameter that is a {type(value).__name__}")


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    """Google's errors, as one sentence each. One about a login may quote a secret."""
    from google.api_core import exceptions as api
    from google.auth import exceptions as auth

    try:
        yield
    except (auth.GoogleAuthError, api.Unauthorized) as error:
        raise ConnectionError(
            f"cannot log in to BigQuery ({type(error).__name__}); run `gcloud auth "
            "application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"
        ) from None
    except (api.RetryError, api.ServerError, OSError) as error:
        if "bytesBilledLimitExceeded" in str(getattr(error, "errors", "")):  # which has no status
            raise CannotPriceError(_reason(error)) from None
        cause = getattr(error, "cause", None) or error
        raise ConnectionError(f"cannot reach BigQuery: {_reason(cause)}") from None
    except api.GoogleAPICallError as error:
        if isinstance(error, api.TooManyRequests) or re.search(_NOT_THE_SQL, f"{error.errors}"):
            raise ConnectionError(f"BigQuery takes no job: {_reason(error)}") from None
        is_denied = "accessDenied" in f"{error.errors}"
        raise (AccessDenied if is_denied else CannotPriceError)(_reason(error)) from None


def _reason(error: Exception) -> str:
    details = getattr(error, "errors", None)
    return one_line(details[0].get("message", str(error)) if details else str(error))
