"""The functions and types that a candidate defines. The warehouse lacks them, or has old ones, so
each use is written out."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.interface import Traits
from kapso_cost.estimators.sql.reading.creates import type_of, with_names
from kapso_cost.estimators.sql.reading.kinds import require_one_statement
from kapso_cost.estimators.sql.reading.names import end_of_name, is_part, name_at
from kapso_cost.estimators.sql.reading.parsing import parse
from kapso_cost.estimators.sql.reading.tokens import (
    STRING,
    Sql,
    Token,
    bracketed,
    compose,
    contents,
    find,
    items,
    joined,
    lex,
    outline,
    spaced,
    starting,
    word_at,
)
from kapso_cost.estimators.sql.reading.writes import as_write, is_query

_HEAD = r"CREATE( \w+)*? (FUNCTION|MACRO|AGGREGATE(?! FUNCTION)|TYPE|DOMAIN)( IF NOT EXISTS)?"
_AFTER_RETURNS = (
    *("AS", "LANGUAGE", "IMMUTABLE", "STABLE", "VOLATILE", "STRICT", "RETURN", "RETURNS", "CALLED"),
    *("PARALLEL", "SECURITY", "COST", "SET", "OPTIONS", "NOT", "NULL", "COMMENT", "BEGIN"),
    *("DETERMINISTIC", "MEMOIZABLE", "LEAKPROOF"),
)
_DEEPEST, _LONGEST = 20, 200_000
_NEXT_VALUE = compose("CAST ( RANDOM ( ) AS BIGINT )")  # which no planner can foresee either


@dataclass(frozen=True)
class Function:
    name: tuple[str, ...]
    parameters: tuple[Sql, ...]
    body: Sql  # empty if it is not one SQL expression or query
    returns: Sql
    is_table: bool
    is_called_for_each_row: bool  # and not written into the query, as a macro is
    is_temporary: bool


@dataclass
class Routines:
    traits: Traits
    functions: dict[str, list[Function]] = field(default_factory=dict)  # by the last part
    types: dict[str, Sql] = field(default_factory=dict)  # a built-in type that can stand for each
    triggers: set[str] = field(default_factory=set)  # the tables that have one, by the last part
    sequences: set[str] = field(default_factory=set)  # by the last part

    def copy(self) -> "Routines":
        functions, types = dict(self.functions), dict(self.types)
        return Routines(self.traits, functions, types, set(self.triggers), set(self.sequences))

    def include(self, other: "Routines") -> None:
        """Take in what another file leaves behind."""
        for last, functions in other.functions.items():
            known = self.functions.get(last, [])
            lasting = [each for each in functions if not each.is_temporary and each not in known]
            self.functions |= {last: known + lasting} if lasting else {}
        self.types |= other.types
        self.triggers |= other.triggers
        self.sequences |= other.sequences

    def define_function(self, sql: Sql) -> None:
        if not (function := as_function(sql, self.traits)):
            body = find(sql, "AS '") + 1  # one that is not in quotes has statements of its own
            end = len(sql) if body < len(sql) else find(sql, "BEGIN", "DECLARE", "AS")
            return require_one_statement(sql[:end])
        signature = function.name, len(function.parameters)
        known = self.functions.get(function.name[-1], [])
        replaces = starting(sql, "CREATE OR REPLACE")
        kept = [f for f in known if not replaces or (f.name, len(f.parameters)) != signature]
        self.functions[function.name[-1]] = kept + [function] * (function not in kept)

    def define_type(self, sql: Sql) -> None:
        end = end_of_name(sql, starting(sql, _HEAD))
        base = sql[end + (word_at(sql, end) == "AS") :]
        if word_at(base, 0) not in ("(", "RANGE", ""):
            kind = compose("VARCHAR") if base[0].word == "ENUM" else type_of(sql[:1] + base)
            self.types[words_of(sql[end - 1 : end])[0]] = kind

    def define_trigger(self, sql: Sql) -> None:
        self.triggers.update(words_of(name_at(sql, find(sql, "ON") + 1))[-1:])

    def written_out(self, sql: Sql, notes: list[str], depth: int = 0) -> Sql:
        if not (self.functions or self.types or self.sequences):
            return sql
        tokens: list[Token] = []
        at = 0
        while at < len(sql):
            end = max(end_of_name(sql, at), at + 1)
            name, previous, following = (
                words_of(sql[at:end]),
                word_at(sql, at - 1),
                word_at(sql, end),
            )
            is_call = following == "(" and previous not in ("INTO", "AS", "WITH", "TABLE", "::")
            if is_call and (found := self._named(name)):
                inner = bracketed(sql, end)
                arguments = [self.written_out(each, notes, depth) for each in items(inner)]
                end += len(inner) + 2
                call = self._call(found, arguments, previous, word_at(sql, end), sql, depth)
                tokens += self.written_out(call, notes, depth + 1)
                notes.append(f"The function {'.'.join(name).lower()} is priced through its body.")
            elif is_call and self._is_of_a_sequence(name, inner := bracketed(sql, end)):
                end += len(inner) + 2
                _, value, *_ = *items(inner), _NEXT_VALUE  # that of `setval` may be a query
                tokens += compose("( {} )", self.written_out(value, notes, depth))
            elif name[-1] == "NEXTVAL" and self.sequences.intersection(name[-2:-1]):
                tokens += _NEXT_VALUE
            elif name[-1] in self.types and (previous == "::" or previous + following == "AS)"):
                tokens += spaced(self.types[name[-1]])
            else:
                tokens += sql[at:end]
            at = end
            if len(tokens) > len(sql) + _LONGEST:
                raise CannotPriceError(f"its functions are over {_LONGEST:,} words long")
        return tuple(tokens)

    def _is_of_a_sequence(self, function: tuple[str, ...], arguments: Sql) -> bool:
        if function[-1] not in ("NEXTVAL", "CURRVAL", "SETVAL") or word_at(arguments, 0) != STRING:
            return False
        last = contents(arguments[0], self.traits).rpartition(".")[2]
        return last.strip('"').upper() in self.sequences

    def _named(self, name: tuple[str, ...]) -> list[Function]:
        known = self.functions.get(name[-1], ())
        return [f for f in known if all(map(str.__eq__, reversed(f.name), reversed(name)))]

    def _call(
        self,
        found: list[Function],
        arguments: list[Sql],
        previous: str,
        following: str,
        statement: Sql,
        depth: int,
    ) -> Sql:
        fitting = [each for each in found if _takes(each, arguments)]
        which = f"the candidate's function {'.'.join(found[0].name).lower()}"
        if len(fitting) != 1 or any(find(each, "=>", ":=") < len(each) for each in arguments):
            raise CannotPriceError(f"it is not clear which definition of {which} this calls")
        [function] = fitting
        if not function.body or depth > _DEEPEST:
            raise CannotPriceError(f"no plan shows the work of {which}, which is not plain SQL")
        arguments = [*arguments, *map(_default, function.parameters[len(arguments) :])]
        if function.is_table:
            if previous not in ("FROM", "JOIN", ",", "LATERAL", "("):
                raise CannotPriceError(f"{which} gives rows, so call it after FROM")
            has_alias = following == "AS" or (is_part(following) and following not in _CLAUSES)
            alias = () if has_alias else compose(f"AS {function.name[-1].lower()}")
            rows = with_names(_filled(function, arguments), _result_names(function), self.traits)
            return compose("( {} ) {}", rows, alias)
        body = _filled(function, arguments)
        if find(function.body, "FROM") < len(function.body) and function.is_called_for_each_row:
            body = _for_each_row(function, arguments, statement, which)
        returns = () if "ANY" in outline(function.returns) else function.returns
        return (
            compose("CAST ( ( {} ) AS {} )", body, returns) if returns else compose("( {} )", body)
        )


_CLAUSES = (
    *("WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "UNION", "INTERSECT", "EXCEPT", "ON", "USING"),
    *("JOIN", "INNER", "LEFT", "RIGHT", "FULL", "CROSS", "NATURAL", "QUALIFY", "WINDOW"),
)


def words_of(name: Sql) -> tuple[str, ...]:
    """The parts of a routine's name, in upper case."""
    return tuple("".join(token.text.strip('"`') for token in name).upper().split("."))


def as_function(sql: Sql, traits: Traits) -> Function | None:
    if not (start := starting(sql, _HEAD)) or starting(sql, r"CREATE( \w+)*? (PROCEDURE|TASK)"):
        return None
    end = end_of_name(sql, start)
    listed = bracketed(sql, end)
    rest = sql[end + len(listed) + 2 :]
    returns = rest[find(rest, "RETURNS") + 1 :]
    returns = returns[: find(returns, *_AFTER_RETURNS)]
    at = find(rest, "AS", "RETURN", "BEGIN ATOMIC")
    body = rest[at + starting(rest[at:], "AS TABLE|AS|RETURN|BEGIN ATOMIC") :]
    is_table = "TABLE" in (word_at(sql, start - 2), word_at(rest, at + 1), word_at(returns, 0))
    is_quoted = word_at(body, 0) == STRING and bool(returns)
    if is_quoted or word_at(body, 0) == "(":
        require_one_statement(body if is_quoted else body[:1] + body[find(body, ")") :])
    if word_at(rest, find(rest, "LANGUAGE") + 1) not in ("", "SQL"):
        body = ()
    elif is_quoted:
        body = lex(contents(body[0], traits), traits)
    elif word_at(rest, at) == "BEGIN":
        body = body[:-1]
    else:
        body = body[: find(body, "OPTIONS")]
        if body and not (is_query(body) and parse(body, traits)):
            require_one_statement(body)
    body = body[:-1] if word_at(body, len(body) - 1) == ";" else body
    is_one = not any(token.word == ";" for token in body) and not as_write(body)
    return Function(
        words_of(sql[start:end]),
        tuple(item[word_at(item, 0) == "IN" :] for item in items(listed)),
        spaced(body) if is_one else (),
        returns,
        is_table or word_at(returns, 0) == "SETOF",
        is_called_for_each_row=is_quoted or word_at(rest, at) != "AS",
        is_temporary="TEMP" in outline(sql[:start]),
    )


def _default(parameter: Sql) -> Sql:
    return parameter[find(parameter, "DEFAULT", ":=", "=") + 1 :]


def _takes(function: Function, arguments: list[Sql]) -> bool:
    left_out = function.parameters[len(arguments) :]
    return len(arguments) <= len(function.parameters) and all(map(_default, left_out))


def _result_names(function: Function) -> tuple[Sql, ...]:
    listed = bracketed(function.returns, 1) if word_at(function.returns, 1) == "(" else ()
    return tuple(item[:1] for item in items(listed))


def _filled(function: Function, arguments: list[Sql]) -> Sql:
    """The body, with an argument in the place of each parameter."""
    names = [words_of(parameter[:1])[0] for parameter in function.parameters]
    values = dict(zip(names, arguments, strict=True))
    values |= {f"${n}": argument for n, argument in enumerate(arguments, 1)}

    def tokens(body: Sql) -> Iterator[Token]:
        for at, token in enumerate(body):
            is_other = word_at(body, at - 1) in (".", "AS", "::") or word_at(body, at + 1) == "("
            value = None if is_other or token.word == STRING else values.get(words_of((token,))[0])
            yield from compose("( {} )", value) if value else [token]

    return tuple(tokens(function.body))


def _for_each_row(function: Function, arguments: list[Sql], statement: Sql, which: str) -> Sql:
    """A call as a subquery. Arguments are named outside it, or its tables could capture them."""
    if not any(is_part(token.word) for argument in arguments for token in argument):
        if any(token.word == "FROM" for token in statement):
            raise CannotPriceError(f"no plan shows how often the query in {which} runs")
        return _filled(function, arguments)
    names = [compose(f"argument_{n}") for n in range(len(arguments))]
    listed = joined(
        ",", (compose("{} AS {}", *pair) for pair in zip(arguments, names, strict=True))
    )
    body = _filled(function, names)
    return compose("SELECT ( {} ) FROM ( SELECT {} ) AS arguments", body, listed)
