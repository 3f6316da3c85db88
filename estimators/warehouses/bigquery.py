"""BigQuery's on-demand bill, from dry runs."""

import contextlib
import datetime
import decimal
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from kapso_cost.contract.text import one_line
from kapso_cost.estimators.base import require_extra
from kapso_cost.estimators.sql.dialects import BIGQUERY
from kapso_cost.estimators.sql.estimator import TIB, Measure, SqlEstimator
from kapso_cost.estimators.sql.session import MissingTable, Price, Query, Session
from kapso_cost.estimators.sql.tokens import Sql, Token, find, outline, render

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


@dataclass(frozen=True)
class BigQuery(SqlEstimator):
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

    _measure = Measure("bytes_billed", "BigQuery's dry run: bytes billed on demand", per=TIB)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.client is not None and not callable(self.client):
            raise TypeError("client must be a function that returns a client: write `lambda: ...`")

    @contextlib.contextmanager
    def _open(self) -> Iterator["_Session"]:
        require_extra("bigquery", "google.cloud.bigquery", "sqlglot", python="3.11")
        from google.cloud import bigquery

        with _translated():
            client = self.client() if self.client else bigquery.Client(self.project)
        with contextlib.closing(client):
            yield _Session(client, self.project or client.project, self.location, self.dataset)


@dataclass(frozen=True)
class _Session(Session):
    dialect = BIGQUERY
    workers = 8

    client: "bigquery.Client"
    project: str
    location: str | None
    dataset: str | None

    def home(self, setup: tuple[Sql, ...]) -> tuple[str, str]:
        project, _, dataset = (self.dataset or "").rpartition(".")
        return project or self.project, dataset

    def price(self, query: Query) -> Price:
        from google.cloud import bigquery

        _refuse_extra_charges(query.sql)
        statements = _with_functions(query)
        config = bigquery.QueryJobConfig(dry_run=True, use_query_cache=False)
        placeholders = [token for sql in statements for token in sql if token.key]
        config.query_parameters = _parameters(placeholders, query.params)
        if self.dataset:
            config.default_dataset = ".".join(self.home(()))
        with _translated():
            job = self.client.query(
                ";\n".join(map(render, statements)),
                config,
                project=self.project,
                location=self.location,
                timeout=_REQUEST_SECONDS,
                retry=bigquery.DEFAULT_RETRY.with_timeout(_RETRY_SECONDS),
                job_retry=None,  # any other value turns on ten minutes of retries
            )
        # The client has no property for the accuracy, or for row-level security.
        return _billed(job._properties.get("statistics", {}))


def _billed(statistics: Mapping[str, Any]) -> Price:
    figures = statistics.get("query", {})
    accuracy = figures.get("totalBytesProcessedAccuracy", "PRECISE")
    if statistics.get("rowLevelSecurityStatistics", {}).get("rowLevelSecurityApplied"):
        raise ValueError("row-level security hides the bytes that it reads")
    if figures.get("totalBytesProcessed") is None:
        raise ValueError("the dry run gives no figure")
    if accuracy == "LOWER_BOUND":
        raise ValueError("the dry run gives only a lower bound, as it does for an external table")
    if accuracy not in ("PRECISE", "UPPER_BOUND"):
        raise ValueError(f"the accuracy of the dry run's figure is {accuracy}")
    scanned, tables = int(figures["totalBytesProcessed"]), len(figures.get("referencedTables", ()))
    minimum = _MINIMUM * max(tables, scanned > 0)
    if tables >= _MOST_TABLES_LISTED and scanned < minimum:
        raise ValueError("the dry run may not list all of its tables, each of which has a minimum")
    notes = [_UPPER_BOUND] if accuracy == "UPPER_BOUND" else []
    notes += [_NO_BYTES] if tables and not scanned else []
    return Price(float(max(math.ceil(scanned / _MIB) * _MIB, minimum)), tuple(notes))


def _refuse_extra_charges(sql: Sql) -> None:
    if call := _BILLED_ELSEWHERE.search(outline(sql)):
        raise ValueError(f"a dry run leaves out what {call[1].replace(' ', '')} is billed for")


def _with_functions(query: Query) -> list[Sql]:
    """The statement, after the temporary functions that it needs. That is still one query."""
    statements = [query.sql]
    for function in reversed(query.setup):
        used = {token.text.strip("`").upper() for sql in statements for token in sql}
        if function[find(function, "(") - 1].text.strip("`").upper() in used:
            statements.insert(0, function)
    return statements


def _parameters(placeholders: list[Token], params: Mapping[str, object]) -> list[Any]:
    named = {token.key for token in placeholders if token.text != "?"}
    positional = [_parameter(None, params[t.key]) for t in placeholders if t.text == "?"]
    return positional + [_parameter(key, params[key]) for key in sorted(named)]


def _parameter(name: str | None, value: Any) -> Any:
    from google.cloud import bigquery

    if isinstance(value, list | tuple):
        return bigquery.ArrayQueryParameter(name, _type_of(value[0] if value else ""), list(value))
    return bigquery.ScalarQueryParameter(name, _type_of(value), value)


def _type_of(value: object) -> str:
    for kind, name in _TYPES.items():
        if isinstance(value, kind):
            return name
    raise ValueError(f"BigQuery has no type for a parameter that is a {type(value).__name__}")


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
        cause = getattr(error, "cause", None) or error
        raise ConnectionError(f"cannot reach BigQuery: {_reason(cause)}") from None
    except api.NotFound as error:
        raise MissingTable(_reason(error)) from None
    except api.GoogleAPICallError as error:
        raise ValueError(_reason(error)) from None


def _reason(error: Exception) -> str:
    details = getattr(error, "errors", None)
    return one_line(details[0].get("message", str(error)) if details else str(error))
