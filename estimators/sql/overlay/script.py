"""Following a script, statement by statement, to the work that it would do.

text -> statements -> free, refused, or remembered (settings, variables, routines, the overlay)
                   -> Work, which is priced later, on the overlay as it was at that statement
"""

import re
from collections.abc import Callable, Iterable

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.sql.overlay import changes, settings
from kapso_cost.estimators.sql.overlay.entries import Overlay, Scope
from kapso_cost.estimators.sql.overlay.state import State
from kapso_cost.estimators.sql.reading.alters import work_of_upkeep
from kapso_cost.estimators.sql.reading.creates import as_create, as_index
from kapso_cost.estimators.sql.reading.kinds import Kind, kind_of, require_one_statement
from kapso_cost.estimators.sql.reading.names import name_at
from kapso_cost.estimators.sql.reading.routines import Routines, words_of
from kapso_cost.estimators.sql.reading.splitting import split
from kapso_cost.estimators.sql.reading.tokens import Sql, compose, find, outline, shown, starting
from kapso_cost.estimators.sql.reading.variables import has_query
from kapso_cost.estimators.sql.reading.writes import as_write, is_query, writes_inside

_CHECKS_ITS_OWN_END = (Kind.OTHER, Kind.ROUTINE, Kind.BLOCK, Kind.CLIENT_COMMAND, Kind.UNFOLLOWED)
_HOLDS_A_QUERY = r"CREATE( OR REPLACE)? TEMP\w*( AGGREGATE)? FUNCTION|DESC\w* (SELECT|WITH|FROM|\()"


class Script(State):
    """Applies statements to its state. A statement with no price raises `CannotPriceError`.

    `is_priced` says whether a file that the script includes is an item of its own. Without
    `must_parse`, a definition that sqlglot cannot parse is left for the engine to judge.
    """

    def __init__(
        self,
        overlay: Overlay,
        routines: Routines | None = None,
        is_priced: Callable[[str], bool] = lambda _: False,
        must_parse: bool = True,
    ) -> None:
        super().__init__(overlay, routines)
        self.statements: list[tuple[Kind, Sql]] = []
        self._is_priced = is_priced
        self._must_parse = must_parse

    def follow(self, text: str) -> None:
        self.follow_all(split(text, self.traits))

    def follow_all(self, statements: Iterable[tuple[int, Sql]]) -> None:
        for line, sql in statements:
            try:
                self.follow_one(sql)
            except CannotPriceError as error:
                first = shown(sql[:1]).split()[0]
                where = f'at "{first}", on line {line}'
                raise type(error)(f"{where}, {error.message}: {shown(sql)}") from None

    def follow_one(self, sql: Sql) -> None:
        if not re.match(self.traits.variable, outline(sql[:8])):
            sql = self.variables.with_names(sql)
        self.require_values(t for t in sql if t.key and re.fullmatch(self.traits.template, t.text))
        sql = settings.as_set(sql, self.traits)
        kind = kind_of(sql, self.traits)
        self.statements.append((kind, sql))
        if kind not in _CHECKS_ITS_OWN_END and not starting(sql, _HOLDS_A_QUERY):
            require_one_statement(sql)
        self._apply(kind, sql)

    def _apply(self, kind: Kind, sql: Sql) -> None:
        match kind:
            case Kind.FREE if starting(sql, r"USE (SECONDARY )?ROLES?"):
                self.notes.append("Its role is not taken: it is priced with that of our login.")
            case Kind.FREE if starting(sql, r"(ALTER|USE) WAREHOUSE"):
                self.notes.append(
                    "It chooses or changes a warehouse, whose size is no part of this price."
                )
            case Kind.FREE if start := starting(sql, r"CREATE( \w+)*? SEQUENCE( IF NOT EXISTS)?"):
                self.routines.sequences.add(words_of(name_at(sql, start))[-1])
            case Kind.CLIENT_COMMAND:
                settings.follow_command(self, sql[0].text, self._is_priced)
            case Kind.SETUP:
                settings.set_up(self, sql)
            case Kind.RESET_ALL:
                self.scope = Scope()
            case Kind.COMMIT:
                settings.commit(self)
            case Kind.VARIABLE:
                for value in self.variables.assign(sql):
                    self._evaluate(value)
            case Kind.SETTING:
                self._evaluate(sql[find(sql, "=", "TO") + 1 :])
            case Kind.ROUTINE:
                self.routines.define_function(sql)
            case Kind.TYPE:
                self._evaluate(sql[find(sql, "ENUM") + 1 :])
                self.routines.define_type(sql)
            case Kind.TRIGGER:
                self.routines.define_trigger(sql)
            case Kind.SCHEMA:
                settings.create_schema(self, sql)
            case Kind.DROP:
                changes.follow_drop(self, sql)
            case Kind.TRUNCATE:
                changes.follow_truncate(self, sql)
            case Kind.ALTER:
                changes.follow_alter(self, sql)
            case Kind.REFRESH:
                changes.follow_refresh(self, sql)
            case Kind.UPKEEP:
                for work in work_of_upkeep(sql):
                    self.charge(work)
            case Kind.ROLLBACK if self.overlay.log or self.scope != Scope():
                raise CannotPriceError("it may undo an earlier definition or setting")
            case Kind.UNFOLLOWED:
                raise CannotPriceError(
                    "it changes what names mean, or how queries are planned; "
                    "set that on the connection instead"
                )
            case Kind.BLOCK:
                raise CannotPriceError("no plan shows the work of a block or procedure")
            case Kind.OTHER:
                self._work(sql)

    def _work(self, sql: Sql) -> None:
        if write := as_write(sql):
            changes.follow_write(self, sql, write)
        elif create := as_create(sql):
            changes.follow_create(self, create, self._must_parse)
        elif index := as_index(sql):
            changes.follow_index(self, sql, *index)
        elif is_query(sql):
            self.charge(sql)
            changes.record_writes(self, writes_inside(sql))
        elif cursor := starting(sql, r"DECLARE .*?\bCURSOR\b.*? FOR"):
            self.charge(sql[cursor:])
        elif starting(sql, "EXPORT DATA") and is_query(query := sql[find(sql, "AS") + 1 :]):
            self.charge(query)
        elif starting(sql, "ASSERT"):
            self._evaluate(sql[1 : find(sql, "AS")])
        else:
            raise CannotPriceError(
                "this kind of statement has no price, and is not known to be free"
            )

    def _evaluate(self, expression: Sql) -> None:
        if has_query(expression):
            self.charge(expression if is_query(expression) else compose("SELECT {}", expression))
