"""A script's variables. Setting one would run it, so its expression is written where it is used."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.interface import Traits
from kapso_cost.estimators.sql.reading.names import end_of_name, quoted
from kapso_cost.estimators.sql.reading.tokens import (
    STRING,
    Sql,
    Token,
    bracketed,
    compose,
    contents,
    find,
    items,
    lex,
    literal,
    spaced,
    starting,
    word_at,
)

_LONGEST = 100_000  # tokens, as a variable that is set from itself twice doubles each time


@dataclass
class Variables:
    traits: Traits
    params: Mapping[str, object]
    _values: dict[str, Sql] = field(default_factory=dict)
    _declared: dict[str, Sql] = field(default_factory=dict)  # with their types, where given
    _settled: list[Sql] = field(default_factory=list)
    _texts: dict[str, str] = field(default_factory=dict)  # a client's, which it pastes in

    def assign(self, statement: Sql) -> list[Sql]:
        """Follow a `SET`, or BigQuery's `DECLARE`, and return its expressions."""
        if statement[0].word == "SET" and word_at(statement, 1) == "(":
            names = [item[0].word for item in items(bracketed(statement, 1))]
            listed = bracketed(statement, find(statement, "=") + 1)
            start, end = starting(listed, "SELECT( AS STRUCT)?"), find(listed, "FROM")
            values = items(listed[start:end])
            if end < len(listed):  # each is priced as a query of its own
                values = [compose("SELECT {} {}", value, listed[end:]) for value in values]
            if len(values) != len(names):
                raise CannotPriceError("it sets several variables at once; set them one by one")
        elif statement[0].word == "SET":
            equals = find(statement, "=", "TO")
            names, values = [statement[equals - 1].word], [statement[equals + 1 :]]
        else:
            default = find(statement, "DEFAULT")
            end = next((at for at in range(2, default, 2) if statement[at].word != ","), default)
            names, values = [token.word for token in statement[1:end:2]], [statement[default + 1 :]]
            self._declared |= dict.fromkeys(names, statement[end:default])
        values = [self._joined_up(self.written_out(value)) or compose("NULL") for value in values]
        for name, value in zip(names, values * len(names), strict=False):
            self._values[name] = _as_operand(value, self._declared.get(name))
        return values

    def settle(self, value_of: Callable[[Sql], Sql]) -> None:
        """Replace each query that was just assigned, whose tables may change before it is used."""
        for name, value in self._values.items():
            if has_query(value) and value not in self._settled:
                self._values[name] = value_of(value)
                self._settled.append(self._values[name])

    def set_text(self, name: str, text: str) -> None:
        self._texts[name] = text

    def written_out(self, sql: Sql) -> Sql:
        tokens: list[Token] = []
        for at, token in enumerate(sql):
            name = token.word if self._is_declared(sql, at) else token.key.upper()
            if token.key in self._texts:
                tokens += self._pasted(token)
            else:
                tokens += spaced(self._values[name]) if name in self._values else [token]
        if len(tokens) > len(sql) + _LONGEST:
            raise CannotPriceError(f"its variables are over {_LONGEST:,} words long")
        return self._with_plain_names(tuple(tokens))

    def with_names(self, sql: Sql) -> Sql:
        """`sql`, with just those variables written out that may stand for a name."""
        tokens: list[Token] = []
        for at, token in enumerate(sql):
            is_name = word_at(sql, at - 2) in ("IDENTIFIER", "TABLE") or token.key in self._texts
            tokens += self.written_out((token,)) if token.key and is_name else [token]
        return self._with_plain_names(tuple(tokens))

    def is_computed(self, sql: Sql) -> bool:
        """Whether it uses a variable whose value only a query can tell."""
        names = (
            t.word if self._is_declared(sql, at) else t.key.upper() for at, t in enumerate(sql)
        )
        return any(has_query(self._values.get(name, ())) for name in names)

    def _pasted(self, token: Token) -> Sql:
        text = self._texts[token.key]
        if token.text.endswith('"'):
            return quoted(text, self.traits)
        first, *rest = lex(
            literal(text, self.traits) if token.text.endswith("'") else text or "NULL", self.traits
        )
        return (first._replace(before=token.before), *rest)

    def _is_declared(self, sql: Sql, at: int) -> bool:
        """Whether a bare name here is a declared variable, and not a field, alias or function."""
        if sql[at].word not in self._declared:
            return False
        return word_at(sql, at - 1) not in (".", "AS") and word_at(sql, at + 1) != "("

    def _text_of(self, token: Token) -> str | None:
        if isinstance(value := self.params.get(token.key), str):
            return value
        return contents(token, self.traits) if token.word == STRING else None

    def _joined_up(self, value: Sql) -> Sql:
        """Strings that are only joined become one, which can then be a name."""
        parts = [token for token in value if token.word not in ("||", "(", ")", "SELECT")]
        if word_at(value, 0) == "CONCAT":
            parts = [token for token in parts[1:] if token.word != ","]
        texts = [text for token in parts if (text := self._text_of(token)) is not None]
        is_joined = word_at(value, 0) == "CONCAT" or any(token.word == "||" for token in value)
        if not is_joined or len(texts) < len(parts):
            return value
        return lex(literal("".join(texts), self.traits), self.traits)

    def _with_plain_names(self, sql: Sql) -> Sql:
        """`IDENTIFIER('a.b')` and `TABLE('a.b')` become `a.b`."""
        for at in reversed(range(len(sql) - 3)):
            if (
                sql[at].word in ("IDENTIFIER", "TABLE")
                and sql[at + 1].word + sql[at + 3].word == "()"
            ):
                if (text := self._text_of(sql[at + 2])) is None:
                    continue
                name = lex(text, self.traits) if re.fullmatch(r'([\w$.]|"[^"]*")+', text) else ()
                if name and end_of_name(name, 0) == len(name):
                    sql = sql[:at] + spaced(name) + sql[at + 4 :]
        return sql


def has_query(expression: Sql) -> bool:
    return any(token.word in ("SELECT", "FROM") for token in expression)


def _as_operand(value: Sql, kind: Sql | None) -> Sql:
    if kind:
        return compose("CAST ( ( {} ) AS {} )", value, kind)
    return value if len(value) == 1 else compose("( {} )", value)  # IDENTIFIER() takes no brackets
