"""The warehouse's catalog, as the candidate would leave it."""

import re
from collections.abc import Iterator, Mapping

from kapso_cost.estimators.dbt.adapters import adapter_named
from kapso_cost.estimators.interface import Name, Statement, Traits
from kapso_cost.estimators.sql.overlay.entries import Table, Version, View
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.planning.fragments import spliced
from kapso_cost.estimators.sql.planning.rewriting import Rewriter
from kapso_cost.estimators.sql.reading.names import quoted
from kapso_cost.estimators.sql.reading.parsing import TableRef, parse
from kapso_cost.estimators.sql.reading.tokens import (
    STRING,
    Sql,
    compose,
    joined,
    lex,
    literal,
    render,
    verbatim,
)

_CATALOG = re.compile(r"(^|\.)(information_schema\.\w+|__tables__|(pg|duckdb|sqlite)_\w+)$")
# These hold values, secrets, or a history that is billed as a table is.
_NOT_FREE = re.compile(r"stats|statistic|largeobject|authid|shadow|mapping|secret|\.jobs|timeline")
_MAKES_OR_LISTS_ROWS = re.compile(
    r"unnest|generate_\w+|range|generator|flatten|split_to_table|values|lateral|table|repeat"
    r"|(regexp_split|string)_to_table|jsonb?_\w+|duckdb_(?!secrets)\w+|pragma_\w+"
)
# The columns of any catalog that tell a relation's database, schema and name.
_PARTS = (
    ("table_catalog", "database_name", "project_id"),
    ("table_schema", "schemaname", "schema_name", "dataset_id"),
    ("table_name", "tablename", "viewname", "view_name", "table_id"),
)
_LISTS = re.compile(r"(\.|^pg_|^duckdb_|__)(tables|views|columns)(__)?$")


def listing(columns: str, view: str, place: Name, traits: Traits) -> str:
    """A query of INFORMATION_SCHEMA about `place`, which is a database or a schema in one."""
    home = place[: adapter_named(traits.dialect).catalog_parts]
    keys = ("catalog_name",) if view == "SCHEMATA" else ("table_catalog", "table_schema")
    pairs = zip(keys[-len(place) :], place, strict=True)
    where = " AND ".join(f"lower({key}) = {literal(part.lower(), traits)}" for key, part in pairs)
    prefix = "".join(f"{render(quoted(part, traits))}." for part in home)
    return f"SELECT {columns} FROM {prefix}INFORMATION_SCHEMA.{view} WHERE {where}"


def reads_stored_rows(sql: Sql, session: Session) -> bool:
    """Whether a query, with its definitions written in, reads more than constants and catalogs."""
    import sqlglot
    from sqlglot import exp

    if not (parsed := parse(sql, session.traits)):
        return True
    if not all(_is_catalog(table.name, session) for table in parsed.tables):
        return True
    text = "".join(" 0 " if token.key else token.before + token.text for token in sql)
    try:
        tables = list(sqlglot.parse_one(text, session.traits.dialect).find_all(exp.Table))
    except sqlglot.errors.SqlglotError:
        return True
    ctes = {table.name for table in tables if isinstance(table.this, exp.Identifier)}
    files = {token.text[1:-1] for token in sql if token.word == STRING} & {
        n for n in ctes if "." in n
    }
    calls = (table.this for table in tables if isinstance(table.this, exp.Func))
    names = (call.sql(session.traits.dialect).partition("(")[0].lower() for call in calls)
    return bool(files) or not all(map(_MAKES_OR_LISTS_ROWS.fullmatch, names))


def _is_catalog(name: Name, session: Session) -> bool:
    path = ".".join(name).lower()
    if not _CATALOG.search(path) or _NOT_FREE.search(path):
        return False
    if "information_schema." in path:
        return True
    full = [(*place[: 3 - len(name)], *name) for place in session.search_path(())]
    return "pg_catalog." in path or not any(map(session.describe, full))  # or it is a user's table


def with_changes(sql: Sql, version: Version, rewriter: Rewriter) -> Sql:
    """`sql`, with each list of tables or columns corrected by the overlay."""
    parsed = parse(sql, rewriter.traits)
    lists = [
        (table, corrected)
        for table in (parsed.tables if parsed else ())
        if _LISTS.search(".".join(table.name).lower()) and _is_catalog(table.name, rewriter.session)
        if (corrected := _corrected(sql, table, version, rewriter))
    ]
    lists = [(TableRef(t.start, t.end, (t.name[-1],), t.has_alias, False), q) for t, q in lists]
    return spliced(sql, lists, [], rewriter.traits)


def _corrected(sql: Sql, table: TableRef, version: Version, rewriter: Rewriter) -> Sql:
    traits, listing = rewriter.traits, sql[table.start : table.end]
    scope = [
        part.lower() for part in table.name[:-1] if not re.match("(?i)inf|pg_|system|region-", part)
    ]
    entries = {
        name: entry
        for name, entry in version.entries()
        if len(name) == 3 and set(scope) <= {part.lower() for part in name[:2]}
    }
    if not entries:
        return ()
    everything = rewriter.session.statement(compose("SELECT * FROM {}", listing))
    columns = dict(rewriter.session.columns(Statement(everything.sql)))
    schema, name = (next((c for c in columns if c.lower() in each), "") for each in _PARTS[1:])
    hidden = literal([f"{key[1]}.{key[2]}".lower() for key in entries], traits)
    kept = compose(
        "SELECT * FROM {} WHERE lower ( {} || '.' || {} ) NOT IN ( {} )",
        *(listing, quoted(schema, traits), quoted(name, traits), lex(hidden, traits)),
    )
    text = " ".join(token.text.lower() for token in sql if token.word == STRING)
    named = [key for key in entries if key[2].lower() in text]
    is_of_columns = table.name[-1].lower().endswith("columns")
    rows = [
        _row(columns, key, facts, rewriter)
        for key in (named if is_of_columns and named else entries)
        for facts in _facts(key, table.name[-1].lower(), version, rewriter)
    ]
    return joined("UNION ALL", [kept, *rows])


def _facts(
    name: Name, listing: str, version: Version, rewriter: Rewriter
) -> Iterator[dict[str, object]]:
    """What each row of a list says of a relation in the overlay, beside its name."""
    if not isinstance(entry := version.get(name), Table | View):
        return
    is_view = isinstance(entry, View)
    if listing.endswith("columns"):
        for n, (column, kind) in enumerate((rewriter.columns(name, version) or {}).items(), 1):
            yield {
                "column_name": column,
                "data_type": kind,
                "ordinal_position": n,
                "is_nullable": "YES",
            }
    elif listing.strip("_") == "tables" or is_view == listing.endswith("views"):
        yield {"table_type": "VIEW" if is_view else "BASE TABLE"}


def _row(
    columns: Mapping[str, str], name: Name, facts: Mapping[str, object], rewriter: Rewriter
) -> Sql:
    known = {key: part for keys, part in zip(_PARTS, name, strict=True) for key in keys} | dict(
        facts
    )
    values = (
        compose(
            "CAST ( {} AS {} )",
            lex(literal(known.get(c.lower()), rewriter.traits), rewriter.traits),
            verbatim(kind),
        )
        for c, kind in columns.items()
    )
    return compose("SELECT {}", joined(",", values))
