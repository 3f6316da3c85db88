"""Scratch tables, and the one way by which a write is ever sent: checked, limited and charged."""

import contextlib
import hashlib
import itertools
import math
import os
import re
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import psutil

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.contract.proof import Terms
from kapso_cost.estimators.interface import SCRATCH_TABLE, Name, Rows, Statement, UnsafeCall
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.planning.items import amount_of, figure_of, total
from kapso_cost.estimators.sql.planning.running import OverLimit, require_read_only
from kapso_cost.estimators.sql.reading.creates import as_create, as_query
from kapso_cost.estimators.sql.reading.names import name_at, name_of, quoted
from kapso_cost.estimators.sql.reading.parsing import parse
from kapso_cost.estimators.sql.reading.tokens import (
    Sql,
    compose,
    items,
    lex,
    literal,
    outline,
    render,
    shown,
    starting,
    verbatim,
)
from kapso_cost.estimators.sql.reading.writes import as_write, work_of

Columns = Sequence[tuple[str, str]]

_NUMBERS = itertools.count()
_GRACE_SECONDS = 600
_BEFORE_TARGET = (
    r"CREATE( TEMPORARY)? TABLE|(ALTER|DROP) TABLE|ANALYZE|CREATE( UNIQUE)? INDEX \S+ ON"
)
_OTHER_EFFECTS = re.compile(
    r";|\bSYSTEM\$|\b(NEXTVAL|SETVAL|INSERT OVERWRITE)\b"
    r"|^ALTER .* (REFERENCES|INHERIT|SWAP WITH|RENAME TO|SET SCHEMA|ATTACH PARTITION) "
    r"|^CREATE (?:(?! SELECT ).)* (REFERENCES|INHERITS|PARTITION OF) "
)
_NO_CEILING = 1e18  # an engine's ceiling is a 64-bit integer


class RunFailure(CannotPriceError):
    """The engine's own error, whose message may quote a row."""


@dataclass(frozen=True)
class Cost:
    amount: float = 0  # in the estimate's unit
    seconds: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(total([self.amount, other.amount]), self.seconds + other.seconds)


@dataclass
class Account:
    """What a proof has spent, in the estimate's unit. `priced` is the part that is not measured."""

    terms: Terms
    per_second: float | None = None  # what a second costs, if the unit is time or its price
    spent: float = 0
    priced: float = 0
    is_stopped: bool = False  # whether a statement has used up the time that the cap buys

    @property
    def left(self) -> float:
        return (self.terms.cap or 0) - self.spent

    def charge(self, amount: float, is_measured: bool) -> None:
        self.spent = total([self.spent, amount])
        self.priced = total([self.priced, 0 if is_measured else amount])


class Scratch:
    """Use it in a `with`. A statement raises `OverLimit` once the cap is spent."""

    def __init__(self, session: Session, account: Account) -> None:
        self.session, self.traits, self.account = session, session.traits, account
        self._home = _schema(session) or self.traits.scratch
        expiry = math.ceil(time.time() + account.terms.seconds + _GRACE_SECONDS)
        self._prefix = f"kapso_cost_{expiry}_{_machine()}_{os.getpid()}_"
        self._tables: set[Name] = set()
        self._unanalyzed: set[Name] = set()

    def __enter__(self) -> "Scratch":
        problem = "it has no temporary tables"
        self.session.has_scratch_tables = True
        if self._home or self.traits.has_temporary_tables:
            try:
                sweep(self.session)
                self._send_unlimited(self.creation(self.new(), compose("AS SELECT 1 AS n")))
                return self
            except CannotPriceError as error:
                problem = error.message
        engine = type(self.session.warehouse).__name__
        raise ValueError(
            f"verify builds scratch tables, and this login cannot make one: {problem}. "
            "Log in where it may, such as on a primary server, or name a schema for them: "
            f'{engine}(scratch="...")'
        )

    def __exit__(self, *_: object) -> None:
        if self.session.warehouse.scratch:  # other tables end with the session
            self.drop(set(self._tables))

    def new(self) -> Name:
        """A name for a table that is about to be created."""
        word = compose(f"{self._prefix}{next(_NUMBERS)}")
        self._tables.add(name := (*self._home, *name_of(word, self.traits)))
        return name

    def holds(self, name: Name) -> bool:
        return name in self._tables

    def named(self, name: Name) -> Sql:
        return quoted(name, self.traits)

    def creation(self, name: Name, rest: Sql) -> Sql:
        temporary = "" if self._home else "TEMPORARY"
        return compose(f"CREATE {temporary} TABLE {{}} {{}}", self.named(name), rest)

    def store(self, query: Sql, setup: tuple[str, ...] = (), is_ours: bool = False) -> Name:
        self.write(self.creation(name := self.new(), compose("AS {}", query)), setup, is_ours)
        return name

    def copy(self, source: Name, rows: Sql) -> Name:
        """A table with the defaults, keys and partitions of `source`, which holds `rows`."""
        like = compose(self.traits.like, self.named(source))
        self.write(self.creation(name := self.new(), like))
        if rows:
            self.write(compose("INSERT INTO {} {}", self.named(name), rows))
        return name

    def indexing(self, table: Name, keys: Sql, is_unique: bool = False) -> Sql:
        index = f"{'UNIQUE' * is_unique} INDEX {self._prefix}{next(_NUMBERS)}"
        return compose(f"CREATE {index} ON {{}} {{}}", self.named(table), keys)

    def drop(self, names: Iterable[Name]) -> None:
        for name in sorted(names):
            with contextlib.suppress(CannotPriceError):  # its creation failed
                self._send_unlimited(compose("DROP TABLE {}", self.named(name)))
            self._tables.discard(name)

    def analyze(self, name: Name) -> None:
        """Gather a table's statistics, as the engine would by itself for a real one."""
        if self.traits.analyze and name in self._unanalyzed:
            self.write(compose(self.traits.analyze, self.named(name)))
            self._unanalyzed.remove(name)

    def columns(self, query: Sql, setup: tuple[str, ...] = ()) -> Columns:
        return self.session.current_columns(self.session.statement(query, setup))

    def columns_of(self, name: Name) -> Columns:
        return self.columns_in(render(self.named(name)))

    def columns_in(self, source: str) -> Columns:
        return self.columns(verbatim(f"SELECT * FROM {source}"))

    def write(self, sql: Sql, setup: tuple[str, ...] = (), is_ours: bool = False) -> Cost:
        statement = replace(self.session.statement(sql, setup), is_ours=is_ours)
        self._unanalyzed.add(self._target_of(statement))
        return self._charged(self.session.write, statement, lambda: self._price(statement))[1]

    def read(self, statement: Statement) -> tuple[Rows, Cost]:
        require_read_only(lex(statement.sql, self.traits), self.session)
        return self._charged(self.session.run, statement, lambda: self._planned(statement))

    def ask(self, query: str, is_ours: bool = True) -> Sequence[Sequence[Any]]:
        """The few rows of a query of ours. It is stored first, as engines measure only that."""
        answer = compose(
            "SELECT * FROM {}", self.named(self.store(verbatim(query), is_ours=is_ours))
        )
        return self._charged(self.session.run, self.session.statement(answer), float)[0].rows

    def _charged(
        self, send: Callable[[Statement], Rows], statement: Statement, price: Callable[[], float]
    ) -> tuple[Rows, Cost]:
        """Send a statement, and stop it after the time that what is left of the cap would buy."""
        account, traits, terms = self.account, self.traits, self.account.terms
        if account.is_stopped or account.left < 0:
            raise OverLimit(0)
        ceiling = min(figure_of(self.session, account.left), _NO_CEILING)
        bought = ceiling / traits.pace if traits.pace else math.inf
        if account.per_second:
            bought = account.left / account.per_second
        bought += traits.least_seconds + len(statement.sql) / 10_000  # a long text is slow to parse
        seconds = round(min(bought, terms.seconds), 3)
        start = time.monotonic()
        try:
            rows = send(replace(statement, seconds=seconds, ceiling=ceiling, memory=terms.memory))
        except UnsafeCall:
            raise
        except CannotPriceError as error:
            raise RunFailure(error.message) from None
        except (TimeoutError, ConnectionError):
            if not bought <= min(time.monotonic() - start, terms.seconds):
                raise
            account.charge(account.left, is_measured=False)
            account.is_stopped = True
            raise OverLimit(0) from None
        taken = time.monotonic() - start if rows.seconds is None else rows.seconds
        if account.per_second is not None:
            amount = float(f"{taken * account.per_second:.3g}")
        else:
            amount = amount_of(self.session, price() if rows.figure is None else rows.figure)
        account.charge(amount, rows.figure is not None or account.per_second is not None)
        return rows, Cost(amount, taken)

    def _price(self, statement: Statement) -> float:
        """What stands for the cost of a write, where the engine measures none."""
        if create := as_create(sql := lex(statement.sql, self.traits)):
            query = create.query if create.runs else ()
        else:
            query = work_of(write) if (write := as_write(sql)) else ()
        work = replace(statement, sql=render(as_query(query, self.traits)))
        return self._planned(work) if query else 0

    def _planned(self, statement: Statement) -> float:
        with contextlib.suppress(CannotPriceError):  # a scratch table may have no statistics
            return self.session.plan(statement).figure
        return 0

    def _send_unlimited(self, sql: Sql) -> None:
        self._target_of(statement := self.session.statement(sql))
        self.session.write(statement)

    def _target_of(self, statement: Statement) -> Name:
        """Read the very text that is to be sent, and refuse it unless it writes only our tables."""
        sql, targets, intos = lex(statement.sql, self.traits), [], 0
        if start := starting(sql, _BEFORE_TARGET):
            listed = items(sql[start:]) if sql[0].word == "DROP" else [sql[start:]]
            targets = [name_of(name_at(each, 0), self.traits) for each in listed]
        elif (write := as_write(sql)) and (parsed := parse(sql, self.traits)):
            targets = [name_of(write.target, self.traits)]
            targets += [table.name for table in parsed.tables if table.is_target]
            intos = write.verb in ("INSERT", "MERGE")
        words = outline(sql)
        is_plain = words.split().count("INTO") <= intos and not _OTHER_EFFECTS.search(words)
        if not (targets and is_plain and self._tables.issuperset(targets)):
            raise CannotPriceError(f"only a write to a scratch table is ever sent: {shown(sql)}")
        return targets[0]


def all_of(session: Session, name: Name) -> Sql:
    """The query for every row of a table, even of one that demands a filter."""
    stored = None if SCRATCH_TABLE.fullmatch(name[-1]) else session.describe(name)
    where = f"WHERE {stored.required_filter}" if stored and stored.required_filter else ""
    return compose("SELECT * FROM {} {}", quoted(name, session.traits), lex(where, session.traits))


def sweep(session: Session) -> None:
    """Drop the tables that a killed proof has left in the schema that `scratch` names."""
    if not (home := _schema(session)):
        return
    traits = session.traits
    listing = compose(
        "SELECT table_name FROM {} WHERE table_schema = {}",
        quoted(home[: traits.catalog_depth], traits) + lex(".INFORMATION_SCHEMA.TABLES", traits),
        verbatim(literal(home[1], traits)),
    )
    for [table] in session.run(session.statement(listing)).rows:
        if (made := SCRATCH_TABLE.fullmatch(table)) and _is_abandoned(*made.groups()):
            with contextlib.suppress(CannotPriceError):  # another sweep was quicker
                drop = compose("DROP TABLE {}", quoted((*home, table), traits))
                session.write(session.statement(drop))


def _is_abandoned(expiry: str, machine: str, process: str) -> bool:
    is_dead = machine.lower() == _machine() and not psutil.pid_exists(int(process))
    return is_dead or int(expiry) < time.time()


def _schema(session: Session) -> Name:
    """The database and schema that the user has given us, if any."""
    if not (written := session.warehouse.scratch):
        return ()
    name = name_of(lex(written, session.traits), session.traits)
    return name if len(name) > 1 else (session.search_path(())[0][0], *name)


def _machine() -> str:
    """Containers can share a host's name, but not its first process."""
    facts = socket.gethostname(), round(psutil.Process(1).create_time())
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:8]
