"""Following the statements that change what later ones mean, such as `USE` or psql's `\\set`."""

import re
import shlex
from collections.abc import Callable
from dataclasses import replace

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.interface import Traits
from kapso_cost.estimators.sql.overlay.state import State
from kapso_cost.estimators.sql.reading.names import name_at, name_of
from kapso_cost.estimators.sql.reading.parsing import parse
from kapso_cost.estimators.sql.reading.routines import as_function
from kapso_cost.estimators.sql.reading.tokens import (
    Sql,
    compose,
    contents,
    lex,
    literal,
    outline,
    render,
    starting,
)

_SET_CONFIG = r"SELECT (PG_CATALOG \. )?SET_CONFIG \( ' , ' , (TRUE|FALSE) \)"

_ONLY_PRINTS = (
    r"[\\.!](q?echo|warn|print|timing|timer|pset|[xatH]|mode|headers?|bail|(un)?restrict"
    r"|encoding|unset|d[a-zA-Z]{0,2}\+?|conninfo|define)$"
)
_INCLUDES = r"[\\.!](ir?|include(_relative)?|read|source|load)$"


def commit(state: State) -> None:
    lasting = (each for each in state.scope.setup if not re.match(r"(?i)SET\s+LOCAL\b", each))
    state.scope = replace(state.scope, setup=tuple(lasting))


def as_set(sql: Sql, traits: Traits) -> Sql:
    """Turn pg_dump's `SELECT set_config(...)` into the `SET` that it stands for."""
    if not re.fullmatch(_SET_CONFIG, outline(sql[:16])):
        return sql
    name, value, is_local = sql[-6], sql[-4], sql[-2].word == "TRUE"
    setting = lex(contents(name, traits), traits)
    listed = lex(contents(value, traits), traits) if outline(setting) == "SEARCH_PATH" else ()
    as_words = compose(f"SET {'LOCAL' * is_local} {{}} = {{}}", setting, listed or (value,))
    return as_words if re.match(traits.setup, outline(as_words)) else sql


def set_up(state: State, sql: Sql) -> None:
    """Keep a setting or a temporary function, for the engine to be told before later queries."""
    if function := as_function(sql, state.traits):
        written = state.routines.written_out(sql, [])
        body = as_function(written, state.traits) or function
        parsed = parse(compose("SELECT {}", body.body), state.traits) if body.body else None
        if parsed and any(
            len(table.name) > 1 or state.overlay.now.get(table.name) for table in parsed.tables
        ):
            state.routines.define_function(sql)  # so that what it reads is seen
        else:
            state.temporary_functions.append(written)
    elif not _enters_own_schema(state, sql):
        state.scope = replace(state.scope, setup=(*state.scope.setup, _as_text(state, sql)))


def create_schema(state: State, sql: Sql) -> None:
    """Enter a new schema or database, on an engine where creating one does, as on Snowflake."""
    if state.traits.default_schema:
        start = starting(sql, r"CREATE( \w+)*? (SCHEMA|DATABASE)( IF NOT EXISTS)?")
        entered = _schema_named(state, name_at(sql, start), "DATABASE" in outline(sql[:start]))
        state.has_own_schema = True
        before = _path(state) if "EXISTS" in outline(sql[:start]) else ()
        state.scope = replace(state.scope, path=tuple(dict.fromkeys([entered, *before])))


def _enters_own_schema(state: State, sql: Sql) -> bool:
    """Apply a `USE` ourselves if its schema may not exist yet. Returns whether we did."""
    start = starting(sql, "USE( DATABASE| SCHEMA)?(?= )")
    if not start or not (state.has_own_schema and (name := name_at(sql, start))):
        return False
    is_database = sql[1].word != "SCHEMA" and len(name) == 1
    state.scope = replace(state.scope, path=(_schema_named(state, name, is_database),))
    return True


def _schema_named(state: State, name: Sql, is_database: bool) -> tuple[str, str]:
    if not (parts := name_of(name, state.traits)):
        raise CannotPriceError("a schema's name is missing")
    if is_database:
        return parts[-1], state.traits.default_schema
    return parts[0] if len(parts) > 1 else _path(state)[0][0], parts[-1]


def _path(state: State) -> tuple[tuple[str, str], ...]:
    return state.scope.path or state.session.search_path(state.scope.setup)


def _as_text(state: State, sql: Sql) -> str:
    bound = state.query(sql).text.sql
    return render(
        (bound[0]._replace(before=""), *bound[1:]),
        lambda token: literal(state.session.params[token.key], state.traits),
    )


def follow_command(state: State, line: str, is_priced: Callable[[str], bool]) -> None:
    command, *_ = line.split()
    if re.match(r"[\\!]set$", command) and "`" not in line:
        name, *values = _arguments(line) or [""]
        state.variables.set_text(name, "".join(values))
    elif re.match(_INCLUDES, command) and is_priced(file := " ".join(_arguments(line))):
        state.notes.append(f"It includes {file}, which is priced once, as an item of its own.")
    elif not re.match(_ONLY_PRINTS, command) or re.search(r"`|\\\\", line):
        raise CannotPriceError("no plan shows the work of this command of a client")


def _arguments(line: str) -> list[str]:
    try:
        return shlex.split(line.replace("''", "'\"'\"'") if "'''" in line else line)[1:]
    except ValueError:
        raise CannotPriceError("a quote is not closed") from None
