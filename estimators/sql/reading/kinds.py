"""Telling what a statement does from its first words. One that is not known is never free."""

import enum
import re

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.interface import Traits
from kapso_cost.estimators.sql.reading.splitting import CLIENT_COMMAND
from kapso_cost.estimators.sql.reading.tokens import STRING, Sql, find, outermost, outline, starting


class Kind(enum.Enum):
    FREE = enum.auto()
    CLIENT_COMMAND = enum.auto()
    SETUP = enum.auto()  # which the engine must be told before later statements
    RESET_ALL = enum.auto()
    UNFOLLOWED = enum.auto()  # changes names or plans, in a way that we do not follow
    VARIABLE = enum.auto()
    SETTING = enum.auto()
    COMMIT = enum.auto()
    ROLLBACK = enum.auto()
    ROUTINE = enum.auto()
    TYPE = enum.auto()
    TRIGGER = enum.auto()
    SCHEMA = enum.auto()
    DROP = enum.auto()
    TRUNCATE = enum.auto()
    ALTER = enum.auto()
    REFRESH = enum.auto()
    UPKEEP = enum.auto()
    BLOCK = enum.auto()
    OTHER = enum.auto()


_CREATE = r"CREATE( OR (REPLACE|ALTER))?( (TEMP\w*|SECURE|TRANSIENT|AGGREGATE|CONSTRAINT))*"
_UNFOLLOWED = (
    r"USE "
    r"|(RE)?SET( SESSION| LOCAL| GLOBAL)?"
    r" (\w*SEARCH_PATH|SCHEMA|ROLE|(SESSION )?AUTHORIZATION|\")( |$)"
)
_FREE = (
    r"BEGIN( TRANSACTION| WORK)?($| (ISOLATION LEVEL|READ|NAME|DEFERRABLE) )"
    r"|(START TRANSACTION|SAVEPOINT|RELEASE|RESET|GRANT|REVOKE|COMMENT|SHOW|DESCRIBE|DESC)\b"
    rf"|{_CREATE} (SEQUENCE|EXTENSION|ROLE|USER|GROUP|POLICY|STATISTICS)\b"
    r"|ALTER (DEFAULT PRIVILEGES|SEQUENCE|POLICY|EXTENSION|TYPE \S+( \. \S+)* ADD VALUE)\b"
    r"|ALTER INDEX [^(,]* (RENAME TO|ATTACH PARTITION) "
    r"|ALTER ([^,]*|(FUNCTION|PROCEDURE|AGGREGATE) .* \)) OWNER TO \S+$"
)
_KINDS = {
    Kind.UNFOLLOWED: _UNFOLLOWED,
    Kind.SETTING: r"SET\b",
    Kind.FREE: _FREE,
    Kind.COMMIT: r"COMMIT\b|END( TRANSACTION| WORK)?$",
    Kind.ROLLBACK: r"(ROLLBACK|ABORT)\b",
    Kind.ROUTINE: rf"{_CREATE} (FUNCTION|MACRO|TABLE FUNCTION|PROCEDURE|TASK|AGGREGATE) ",
    Kind.TYPE: rf"{_CREATE} (TYPE|DOMAIN) ",
    Kind.TRIGGER: rf"{_CREATE} TRIGGER ",
    Kind.SCHEMA: rf"{_CREATE} (SCHEMA|DATABASE)\b(?!.* (CLONE|TEMPLATE|FROM) )",
    Kind.DROP: r"DROP\b",
    Kind.TRUNCATE: r"TRUNCATE\b",
    Kind.ALTER: r"ALTER( MATERIALIZED| DYNAMIC| ICEBERG)? (TABLE|VIEW) ",
    Kind.REFRESH: r"REFRESH MATERIALIZED VIEW ",
    Kind.UPKEEP: r"(ANALYZE|VACUUM|CLUSTER|REINDEX TABLE)\b",
    Kind.BLOCK: r"(BEGIN|DO|CALL|EXECUTE|IF|FOR|WHILE|LOOP|REPEAT)\b",
}
# The first words of a statement that is not free, where they cannot be a part of another.
_ANOTHER = (
    r"SELECT|(INSERT|MERGE)( OR \w+| OVERWRITE)? INTO|DELETE FROM|REFRESH MATERIALIZED"
    r"|(UPDATE|MERGE) (?!SET |OF |ON )[^(]+? (SET|USING)"
    r"|(INSERT|DELETE) \S+( \. \S+)* (\(|WHERE|VALUES)"
    r"|CREATE|ALTER TABLE|VACUUM|REINDEX|ANALYZE|CALL|DO '|EXECUTE IMMEDIATE|USE \S+|EXPLAIN"
    r"|COPY (?!GRANTS)\S+( \. \S+)*( \(.*\))? (FROM|TO)|COPY (INTO|\()|CLUSTER (?!BY)\S+"
    r"|\( (SELECT|WITH|FROM)|(UN)?PIVOT \S+|SUMMARIZE \S+"
    r"|WITH( RECURSIVE)? \S+( \(.*\))? AS( NOT)?( MATERIALIZED)? \("
)
_ANOTHER_AFTER_A_SETTING = r"SET|RESET|TABLE \S+|WITH \S+ AS|FROM \S+|VALUES"
# These are also parts of many statements, so they count only at the start of a line.
_WHOLE_TABLE = r"TABLE (?!FUNCTION|\()\S+"
_FROM_FIRST = r"FROM (?!SHARE|LISTING|APPLICATION|[('@])\S+"
_HAS_A_FROM = r"SHOW|CREATE STATISTICS"
_BEFORE_A_TABLE = ("ON", "IN", "AS", "CREATE", "ALTER", "DROP", "TRUNCATE", "LOCK", "DESCRIBE")
_BEFORE_A_PART = ("RETURNS", "TO", "DEFAULT", "FOR", "DISTINCT", "THEN", "DO")
_BEFORE_A_SUBQUERY = (
    *("USING", "CHECK", "AS", "IN", "AND", "OR", "NOT", "EXISTS", "WHERE", "ELSE", "RETURNING"),
    *("CASE", "WHEN", "BETWEEN", "LIKE", "ANY", "ALL", "ARRAY", "<=", ">=", "!=", "%"),
)


def kind_of(statement: Sql, traits: Traits) -> Kind:
    if statement[0].word == CLIENT_COMMAND:
        return Kind.CLIENT_COMMAND
    if any(_changes_plans(name, traits) for name in _set_by_a_function(statement)):
        return Kind.UNFOLLOWED
    words = outline(statement[:200])
    own = [
        (Kind.UNFOLLOWED, traits.refused),
        (Kind.RESET_ALL, r"(RESET|DISCARD) ALL$"),
        (Kind.FREE, traits.free),
        (Kind.SETUP, traits.setup),
        (Kind.VARIABLE, traits.variable),
    ]
    patterns = [*own, *_KINDS.items()]
    return next((kind for kind, start in patterns if re.match(start, words)), Kind.OTHER)


def _set_by_a_function(statement: Sql) -> list[str]:
    calls = zip(statement, statement[2:], strict=False)
    names = (name for function, name in calls if function.word == "SET_CONFIG")
    return [name.text.strip("'").upper() if name.word == STRING else '"' for name in names]


def _changes_plans(setting: str, traits: Traits) -> bool:
    return bool(re.match(f"{_UNFOLLOWED}|{traits.refused}|{traits.setup}", f"SET {setting} = '"))


def require_one_statement(sql: Sql) -> None:
    """Refuse a statement that no engine will see, if it has lost the semicolon before another."""
    start = 1
    if starting(sql, "GRANT|REVOKE|ALTER DEFAULT PRIVILEGES|SHOW"):  # which list such words
        start = 2 if sql[0].word == "SHOW" else find(sql, "TO", "FROM") + 2
    start = max(start, starting(sql, "VACUUM( FULL| FREEZE| VERBOSE| ANALYZE)*"))
    is_short = starting(sql, "SET|RESET|USE|DECLARE|COMMIT|ROLLBACK|END|START|BEGIN|INSTALL|LOAD")
    pattern = f"{_ANOTHER}|{_ANOTHER_AFTER_A_SETTING}" if is_short else _ANOTHER
    on_its_line = "|".join(
        [pattern, _WHOLE_TABLE, *[_FROM_FIRST] * (not starting(sql, _HAS_A_FROM))]
    )
    for at in (at for at in outermost(sql) if at >= start and not _is_a_part(sql, at)):
        if starting(sql[at : at + 24], on_its_line if "\n" in sql[at].before else pattern):
            raise CannotPriceError("another statement seems to follow it; end it with a semicolon")


def _is_a_part(sql: Sql, at: int) -> bool:
    """Whether the word before this one shows that the statement goes on."""
    previous, token = sql[at - 1].word, sql[at]
    if token.word == "(" and (previous in _BEFORE_A_SUBQUERY or not token.before):
        return True
    is_object = token.word == "TABLE" and previous in _BEFORE_A_TABLE
    return is_object or previous in _BEFORE_A_PART or previous in ".=+-/||,<>"
