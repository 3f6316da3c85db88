"""`CREATE TABLE ... (LIKE ...)`, which DuckDB lacks."""

from typing import TYPE_CHECKING

from kapso_cost.estimators.toolkit import (
    Traits,
    as_index,
    bracketed,
    find,
    lex,
    name_of,
    render,
    without_references,
)

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_IS_THE_TABLE = "[lower(database_name), lower(schema_name), lower(table_name)] = ?"


def create_like(cursor: "DuckDBPyConnection", table: str, source: str, traits: Traits) -> None:
    """Create an empty table with the columns, defaults and keys of `source`."""
    name = [list(name_of(lex(source, traits), traits))]
    found = cursor.execute(
        f"SELECT sql FROM duckdb_tables() WHERE {_IS_THE_TABLE}", name
    ).fetchone()
    if not found:
        cursor.execute(f"CREATE TABLE {table} AS FROM {source} LIMIT 0")
        return
    definition = lex(found[0], traits)
    parts = [render(without_references(bracketed(definition, find(definition, "("))))]
    unique = f"SELECT sql FROM duckdb_indexes() WHERE is_unique AND {_IS_THE_TABLE}"
    for [text] in cursor.execute(unique, name).fetchall():
        if index := as_index(lex(text.rstrip(";"), traits)):
            parts.append(f"UNIQUE ({render(index[1])})")
    cursor.execute(f"CREATE TABLE {table} ({', '.join(parts)})")
