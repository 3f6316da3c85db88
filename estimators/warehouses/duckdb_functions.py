"""Which of DuckDB's functions are never run."""

import re
from collections.abc import Sequence
from typing import Any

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
