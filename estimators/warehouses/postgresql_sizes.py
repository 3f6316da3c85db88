"""What PostgreSQL's statistics hold, and the tables whose size a plan silently gets wrong.

Ask about those in the transaction that made the plan, which has locked each table that it read.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.toolkit import CannotPriceError

if TYPE_CHECKING:
    from psycopg import Cursor

# file_fdw goes by the size of its file.
_UNKNOWN_SIZE = """
    SELECT relname FROM pg_locks JOIN pg_class ON pg_class.oid = relation
    JOIN pg_foreign_table ON ftrelid = relation
    JOIN pg_foreign_server server ON server.oid = ftserver
    WHERE pid = pg_backend_pid() AND reltuples <= 0 AND relpages = 0
        AND array_to_string(ftoptions || srvoptions, ' ')
            !~* 'use_remote_estimate=(t|on|1)|filename='
"""
_UNDER_POLICIES = """
    SELECT DISTINCT relname, relation::regclass::text
    FROM pg_locks JOIN pg_class ON pg_class.oid = relation
    WHERE pid = pg_backend_pid() AND relrowsecurity AND row_security_active(relation)
        AND has_any_column_privilege(relation, 'SELECT') AND NOT relispartition
        AND has_schema_privilege(relnamespace, 'USAGE') AND mode = 'AccessShareLock'
"""
_VALUES = """
    SELECT format_type(atttypid, NULL),
        histogram_bounds::text::text[] || most_common_vals::text::text[]
    FROM pg_class JOIN pg_namespace space ON space.oid = relnamespace
    JOIN pg_attribute ON attrelid = pg_class.oid
    JOIN pg_stats stats
        ON (schemaname, tablename, stats.attname) = (nspname, relname, pg_attribute.attname)
    WHERE pg_class.oid = to_regclass($1) AND stats.attname = $2
    ORDER BY inherited DESC
"""


def sampled_values(cursor: "Cursor[Any]", table: str, column: str) -> tuple[str, Sequence[str]]:
    """A column's type, and its common values and bounds. No values if it was never analyzed."""
    kind, values = cursor.execute(_VALUES, [table, column]).fetchone() or ("", ())
    return kind, values or ()


def require_statistics(cursor: "Cursor[Any]") -> None:
    for [table] in cursor.execute(_UNKNOWN_SIZE).fetchall():
        raise CannotPriceError(f"the foreign table {table} has no statistics; ANALYZE it")


def require_visible_rows(cursor: "Cursor[Any]") -> None:
    """Refuse a table that its policies hide whole, which is planned as if it were empty."""
    for table, written in cursor.execute(_UNDER_POLICIES).fetchall():
        [[[found]]] = cursor.execute(f"EXPLAIN (FORMAT JSON) SELECT FROM {written}")
        if not found["Plan"]["Plan Rows"]:
            raise CannotPriceError(f"row-level security hides {table} from our login")
