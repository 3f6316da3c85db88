"""A script's variables. Setting one would run it, so its expression is written where it is used."""

from dataclasses import dataclass, field

from kapso_cost.estimators.sql.tokens import Sql, Token, compose, find, spaced, word_at


@dataclass
class Variables:
    _values: dict[str, Sql] = field(default_factory=dict)
    _declared: dict[str, Sql] = field(default_factory=dict)  # with their types, where given

    def assign(self, statement: Sql) -> Sql:
        """Follow a `SET`, or BigQuery's `DECLARE`, and return its expression."""
        if statement[0].word == "SET":
            equals = find(statement, "=", "TO")
            names, value = [statement[equals - 1].word], statement[equals + 1 :]
        else:
            default = find(statement, "DEFAULT")
            end = next((at for at in range(2, default, 2) if statement[at].word != ","), default)
            names, value = [token.word for token in statement[1:end:2]], statement[default + 1 :]
            self._declared |= dict.fromkeys(names, statement[end:default])
        value = self.written_out(value) or compose("NULL")
        for name in names:
            self._values[name] = _as_operand(value, self._declared.get(name))
        return value

    def written_out(self, sql: Sql) -> Sql:
        tokens: list[Token] = []
        for at, token in enumerate(sql):
            name = token.word if self._is_declared(sql, at) else token.key.upper()
            tokens += spaced(self._values[name]) if name in self._values else [token]
        return tuple(tokens)

    def _is_declared(self, sql: Sql, at: int) -> bool:
        """A declared variable is used by its bare name, as a column, alias or function is."""
        is_other = word_at(sql, at - 1) in (".", "AS") or word_at(sql, at + 1) == "("
        return sql[at].word in self._declared and not is_other


def _as_operand(value: Sql, kind: Sql | None) -> Sql:
    if kind:
        return compose("CAST ( ( {} ) AS {} )", value, kind)
    return value if len(value) == 1 else compose("( {} )", value)  # IDENTIFIER() takes no brackets
