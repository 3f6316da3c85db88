"""The tables whose size a PostgreSQL plan gets wrong without saying so.

Ask in the transaction that made the plan: planning has locked each table that it went through.
"""

from typing import TYPE_CHECKING, Any

from kapso_cost.contract.errors import CannotPriceError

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


def require_statistics(cursor: "Cursor[Any]") -> None:
    for [table] in cursor.execute(_UNKNOWN_SIZE).fetchall():
        raise CannotPriceError(f"the foreign table {table} has no statistics; ANALYZE it")


def require_visible_rows(cursor: "Cursor[Any]") -> None:
    """Refuse a table that its policies hide whole, which is planned as if it were empty."""
    for table, written in cursor.execute(_UNDER_POLICIES).fetchall():
        [[[found]]] = cursor.execute(f"EXPLAIN (FORMAT JSON) SELECT FROM {written}")
        if not found["Plan"]["Plan Rows"]:
            raise CannotPriceError(f"row-level security hides {table} from our login")
