"""A connection to a warehouse, which remembers its answers and keeps secrets out of its errors."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.contract.text import one_line
from kapso_cost.contract.values import non_negative
from kapso_cost.estimators.interface import (
    AccessDenied,
    Backend,
    Name,
    Plan,
    Relation,
    Rows,
    Statement,
    Traits,
    UnreadableFile,
    UnsafeCall,
)
from kapso_cost.estimators.sql.reading.names import fold
from kapso_cost.estimators.sql.reading.tokens import (
    STRING,
    Sql,
    Token,
    contents,
    lex,
    literal,
    render,
)

_In = TypeVar("_In")
_Out = TypeVar("_Out")

_IN_QUOTES = re.compile(r"""(?<!\w)(['"`])(.+?)\1(?!\w)""")
_SHORTEST_SECRET = 4


class Session:
    """A warehouse's connection, made when it is first needed, and again after `close`."""

    def __init__(self, warehouse: Backend) -> None:
        self.warehouse = warehouse
        self.traits = warehouse.traits
        given = warehouse.params or {}
        pairs = given.items() if isinstance(given, Mapping) else enumerate(given, 1)
        self.params = {str(key): value for key, value in pairs}
        self.has_scratch_tables = False  # which would end with the connection
        self._answers: dict[object, Any] = {}
        self._opened = contextlib.ExitStack()
        self._connections: list[Any] = []  # one, or none
        self._lock = threading.Lock()

    def connect(self) -> Any:
        with self._lock:
            if not self._connections:
                self._connections.append(self._opened.enter_context(self.warehouse.open()))
            return self._connections[0]

    def close(self) -> None:
        self._connections.clear()
        self._opened.close()

    def statement(
        self, sql: Sql, setup: tuple[str, ...] = (), growth: Mapping[Name, float] | None = None
    ) -> Statement:
        """Placeholders become the engine's markers or, where it declares none, literals."""
        numbers: dict[str, int] = {}
        params: list[tuple[str, object]] = []

        def bind(token: Token) -> str:
            if not self.traits.marker:
                return literal(self.params[token.key], self.traits)
            is_new = token.key not in numbers
            number = numbers.setdefault(token.key, len(numbers) + 1)
            marker = self.traits.marker.format(number=number, text=token.text)
            if is_new or marker == "?":
                params.append((marker, self.params[token.key]))
            return marker

        text = render(sql, bind)
        return Statement(text, setup, tuple(params), growth or {})

    def plan(self, statement: Statement) -> Plan:
        plan = self._once(self.warehouse.plan, statement)
        try:
            non_negative(plan.figure)
        except ValueError as error:
            raise CannotPriceError(f"the plan's figure {error}") from None
        return plan

    def columns(self, statement: Statement) -> Sequence[tuple[str, str]]:
        return self._once(self.warehouse.columns, statement)

    def describe(self, name: Name) -> Relation | None:
        return self._once(self.warehouse.describe, name) if len(name) == 3 and all(name) else None

    def search_path(self, setup: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
        return self._once(self._folded_search_path, setup)

    def run(self, statement: Statement) -> Rows:
        with self._masking(statement):
            return self.warehouse.run(self.connect(), statement)

    def write(self, statement: Statement) -> Rows:
        with self._masking(statement):
            return self.warehouse.write(self.connect(), statement)

    def current_columns(self, statement: Statement) -> Sequence[tuple[str, str]]:
        """Not remembered, since a scratch table's columns can change."""
        with self._masking(statement):
            return self.warehouse.columns(self.connect(), statement)

    def map(self, function: Callable[[_In], _Out], inputs: Iterable[_In]) -> list[_Out]:
        """Call a function on each input, on the engine's workers. A failure stops the rest."""
        if self.traits.workers == 1:
            return [function(each) for each in inputs]
        failures: list[Exception] = []

        def unless_failed(each: _In) -> _Out:
            if failures:  # or an outage would be waited out again, by each worker's next input
                raise failures[0]
            try:
                return function(each)
            except Exception as error:
                failures.append(error)
                raise

        with ThreadPoolExecutor(self.traits.workers) as pool:
            return list(pool.map(unless_failed, inputs))

    def _folded_search_path(
        self, connection: Any, setup: tuple[str, ...]
    ) -> tuple[tuple[str, str], ...]:
        path = self.warehouse.search_path(connection, setup) or [("", "")]
        return tuple((fold(a, True, self.traits), fold(b, True, self.traits)) for a, b in path)

    def _once(self, ask: Callable[[Any, _In], _Out], subject: _In) -> _Out:
        key = (ask.__name__, repr(subject))
        if key not in self._answers:
            try:
                with self._masking(subject):
                    self._answers[key] = ask(self.connect(), subject)
            except CannotPriceError as refusal:
                self._answers[key] = refusal.with_traceback(None)
        if isinstance(self._answers[key], CannotPriceError):
            raise type(self._answers[key])(self._answers[key].message)
        answer: _Out = self._answers[key]
        return answer

    @contextlib.contextmanager
    def _masking(self, subject: object) -> Iterator[None]:
        try:
            yield
        except (UnsafeCall, UnreadableFile):
            raise
        except CannotPriceError as error:
            message = one_line(error.message)
            if isinstance(subject, Statement):
                message = without_literals(message, subject, self.traits)
            kind = AccessDenied if isinstance(error, AccessDenied) else CannotPriceError
            raise kind(message) from None


def without_literals(message: str, statement: Statement, traits: Traits) -> str:
    """A message of one line, with dots for the statement's strings and parameters.

    What the statement also uses as a name is no secret, and the message needs it.
    """
    tokens = lex("\n".join([*statement.setup, statement.sql]), traits)
    strings = [token for token in tokens if token.word == STRING]
    names = {token.text.strip('"`').lower() for token in tokens if token.word != STRING}
    texts = [text for token in strings for text in (contents(token, traits), token.text[1:-1])]
    secrets = {one_line(text).strip() for text in (*texts, *(str(v) for _, v in statement.params))}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET and secret.lower() not in names:
            message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "...", message)

    def masked(quote: re.Match[str]) -> str:
        part = quote[2].strip(".' ").lower()
        is_secret = part and part not in names and any(part in s.lower() for s in secrets)
        return f"{quote[1]}...{quote[1]}" if is_secret else quote[0]

    return _IN_QUOTES.sub(masked, message)
