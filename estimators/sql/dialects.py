"""Where the engines' SQL differs, as far as pricing it goes."""

from dataclasses import dataclass

_PYFORMAT = r"%\((\w+)\)s"
_COLON = r"""(?<![\w:"'\[\])]):"""  # and not a cast, a slice or a path into JSON


@dataclass(frozen=True)
class Dialect:
    """`name` is both sqlglot's and dbt's.

    `placeholder` captures a name, a number or `?`. The other patterns are matched against a
    statement's outline: `free` is what costs nothing on this engine only, `setup` is what the
    engine must be told before later statements, and `variable` gives a variable its value.
    """

    name: str
    placeholder: str
    free: str
    setup: str
    variable: str = "(?!)"
    temporary_schemas: tuple[str, ...] = ()


_NAMES = r"( (\w+|[\"'.,]))+$"

DUCKDB = Dialect(
    "duckdb",
    placeholder=r"\$(\w+)|(\?)|(?i:getvariable)\s*\(\s*'(\w+)'\s*\)",
    free=r"END( TRANSACTION)?$|(INSTALL|LOAD|CHECKPOINT)\b"
    r"|PRAGMA (THREADS|MEMORY_LIMIT|(EN|DIS)ABLE_PRO\w+)\b",
    setup=rf"(USE|SET( SESSION)? (SEARCH_PATH|SCHEMA)( =)?){_NAMES}",
    variable=r"SET VARIABLE \w+ (=|TO) ",
    temporary_schemas=("temp",),
)
POSTGRESQL = Dialect(
    "postgres",
    placeholder=rf"\$(\d+)|{_PYFORMAT}|{_COLON}([^\W\d]\w*)|{_COLON}'(\w+)'",
    free=r"END( TRANSACTION| WORK)?$|(LOCK|NOTIFY)\b",
    setup=rf"SET( SESSION)? (SEARCH_PATH|SCHEMA)( =)?{_NAMES}|RESET (SEARCH_PATH|ALL)$",
    temporary_schemas=("pg_temp",),
)
BIGQUERY = Dialect(
    "bigquery",
    placeholder=r"(?<!@)@(\w+)|(\?)",
    free=r"ALTER (TABLE|VIEW|SCHEMA) [^(]* SET OPTIONS\b",
    setup=r"CREATE( OR REPLACE)? TEMP(ORARY)?( AGGREGATE)? FUNCTION\b",
    variable=r"DECLARE \w+ |SET \w+ = ",
    temporary_schemas=("_session",),
)
SNOWFLAKE = Dialect(
    "snowflake",
    placeholder=rf"{_PYFORMAT}|{_COLON}(\w+)|\$([^\W\d]\w*)|(\?)",
    free=r"(USE WAREHOUSE|ALTER SESSION|UNSET)\b",
    setup=rf"USE(?! (ROLE|SECONDARY|WAREHOUSE) ){_NAMES}",
    variable=r"SET \w+ = ",
)
