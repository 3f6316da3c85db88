"""Telling what a statement does from its first words. One that is not known is never free."""

import enum
import re

from kapso_cost.estimators.sql.dialects import Dialect
from kapso_cost.estimators.sql.tokens import Sql, outline


class Kind(enum.Enum):
    FREE = enum.auto()
    RUN_ON = enum.auto()  # looks free, but has lost the semicolon before one that is not
    SETUP = enum.auto()
    OTHER_NAMES = enum.auto()  # changes what names mean, in a way that we do not follow
    VARIABLE = enum.auto()
    SETTING = enum.auto()
    ROLLBACK = enum.auto()
    DROP = enum.auto()
    RENAME = enum.auto()
    REFRESH = enum.auto()
    ANALYZE = enum.auto()
    BLOCK = enum.auto()
    OTHER = enum.auto()


_OTHER_NAMES = (
    r"USE (?!WAREHOUSE )"
    r"|(RE)?SET( SESSION| LOCAL| GLOBAL)?"
    r" (\w*SEARCH_PATH|SCHEMA|ROLE|(SESSION )?AUTHORIZATION|\")( |$)"
    r"|SET @ ?@ ?(DATASET|LOCATION)"
    r"|ALTER SESSION .*\b(SEARCH_PATH|QUOTED_IDENTIFIERS_IGNORE_CASE)\b"
)
_FREE = (
    r"BEGIN( TRANSACTION| WORK)?($| (ISOLATION LEVEL|READ|NAME|DEFERRABLE) )"
    r"|(START TRANSACTION|COMMIT|SAVEPOINT|RELEASE|RESET|GRANT|REVOKE|COMMENT|TRUNCATE)\b"
    r"|(SHOW|DESCRIBE|DESC)\b"
    r"|CREATE( OR REPLACE)? (SCHEMA|SEQUENCE|EXTENSION)\b(?!.* (CREATE|CLONE) )"
    r"|ALTER [^(,]* OWNER TO \S+$"
)
_RUN_ON = (
    r"(DROP|TRUNCATE|COMMIT|ROLLBACK|END|START|SAVEPOINT|RELEASE|RESET|COMMENT|ANALYZE|INSTALL|LOAD"
    r"|LOCK|USE|SHOW|CREATE (SCHEMA|SEQUENCE|EXTENSION)|(GRANT|REVOKE) .*? (TO|FROM))\b"
    r".*(?<! \.) (SELECT |(INSERT|MERGE) INTO |DELETE FROM |UPDATE .* SET |REFRESH MATERIALIZED )"
)


def kind_of(statement: Sql, dialect: Dialect) -> Kind:
    patterns = {
        Kind.RUN_ON: _RUN_ON,
        Kind.SETUP: dialect.setup,
        Kind.OTHER_NAMES: _OTHER_NAMES,
        Kind.VARIABLE: dialect.variable,
        Kind.SETTING: r"SET\b",
        Kind.FREE: f"{_FREE}|{dialect.free}",
        Kind.ROLLBACK: r"(ROLLBACK|ABORT)\b",
        Kind.DROP: r"DROP\b",
        Kind.RENAME: r"ALTER (TABLE|VIEW) [^(,]* RENAME TO ",
        Kind.REFRESH: r"REFRESH MATERIALIZED VIEW ",
        Kind.ANALYZE: r'ANALYZE (?!VERBOSE$)(\w+|")( \. (\w+|"))*$',
        Kind.BLOCK: r"(BEGIN|DO|CALL|EXECUTE|IF|FOR|WHILE|LOOP|REPEAT)\b",
    }
    if _sets_search_path(statement):
        return Kind.OTHER_NAMES
    words = outline(statement)
    return next((kind for kind, start in patterns.items() if re.match(start, words)), Kind.OTHER)


def _sets_search_path(statement: Sql) -> bool:
    return any(
        token.word == "SET_CONFIG" and re.search("search_path|role", argument.text, re.IGNORECASE)
        for token, argument in zip(statement, statement[2:], strict=False)
    )
