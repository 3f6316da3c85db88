"""What running a statement on DuckDB needs: the functions to refuse, and `CREATE TABLE LIKE`."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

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

CATALOG = """
    SELECT lower(function_name), function_type, internal, has_side_effects, macro_definition
    FROM duckdb_functions()
"""
# DuckDB says that these have a side effect, only so that it does not fold them into constants.
_HARMLESS = re.compile(r"random|uuid\w*|gen_random_uuid|error|stats|current_\w+|now")
# A table function does not say, and some write a log, change a setting or run a string.
_ONLY_READS = re.compile(
    r"range|generate_series|unnest|repeat(_row)?|glob|json_(each|tree)|sniff_csv|read_\w+"
    r"|(parquet|duckdb|pragma)_\w+|(iceberg|delta)_scan|pg_timezone_names|icu_calendar_names"
)

_IS_THE_TABLE = "[lower(database_name), lower(schema_name), lower(table_name)] = ?"


def unsafe(catalog: Sequence[Any]) -> set[str]:
    """The user's own macros, what has a side effect, and the built-in macros over that."""
    names = {
        name
        for name, kind, is_built_in, has_side_effects, _ in catalog
        if not is_built_in
        or (has_side_effects and not _HARMLESS.fullmatch(name))
        or (kind == "table" and not _ONLY_READS.fullmatch(name))
    }
    macros = ((name, body) for name, kind, *_, body in catalog if kind == "macro")
    return names | {name for name, body in macros if names & set(re.findall(r'(\w+)"?\(', body))}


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
