"""Cutting a script into statements, and the lines that are for its client, such as psql."""

import itertools
import re
from collections.abc import Iterator, Mapping

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.interface import Traits
from kapso_cost.estimators.sql.reading.tokens import Sql, Token, lex, starting, word_at

CLIENT_COMMAND = "<client command>"

_DEFINE = re.compile(r"""(?i)\s*!define\s+(\w+)\s*=\s*(['"]?)(.*?)\2\s*;?\s*$""")
_HAS_A_BODY = r"CREATE( OR (REPLACE|ALTER))?( TEMP\w*| SECURE)* (PROCEDURE|FUNCTION|TASK)"
_ENDS_OTHER_THAN_A_BLOCK = ("IF", "LOOP", "WHILE", "FOR", "REPEAT")


def split(text: str, traits: Traits) -> Iterator[tuple[int, Sql]]:
    """Each statement, after the number of the line that it starts on."""
    line = 1
    for part in _parts(text, traits):
        start = 0
        while start < len(part):
            end = _end_of_statement(part, start)
            if end > start:
                yield line + part[start].before.count("\n"), _numbered(part[start:end])
            line += sum(t.before.count("\n") + t.text.count("\n") for t in part[start : end + 1])
            start = end + 1


def filled_in(text: str, traits: Traits, params: Mapping[str, object]) -> str:
    """A script with its client's templates replaced, where `!define` or `params` has a value."""
    values = {name.lower(): str(value) for name, value in params.items()}

    def value_of(template: re.Match[str]) -> str:
        return values.get(next(filter(None, template.groups())).lower(), template[0])

    lines = []
    for line in text.splitlines(keepends=True):
        lines.append(re.sub(traits.template, value_of, line))
        if defined := _DEFINE.match(lines[-1]):
            values[defined[1].lower()] = defined[3]
    return "".join(lines)


def _parts(text: str, traits: Traits) -> Iterator[Sql]:
    """A script's tokens, cut after each client's command, which need not be made of SQL's."""
    done = 0
    for command in re.finditer(rf"(?m)^[ \t]*(?:{traits.client_command}).*", text):
        try:
            *earlier, end = lex(text[done : command.start()] + ";", traits)
        except CannotPriceError:  # it is inside a string or a comment
            continue
        if not earlier or earlier[-1].word == ";":
            yield (*earlier, Token(command[0].strip(), CLIENT_COMMAND, end.before))
            done = command.end()
    yield lex(text[done:], traits)


def _end_of_statement(sql: Sql, start: int) -> int:
    """Where the statement at `start` ends. A routine's body may have semicolons of its own."""
    has_a_body, depth, is_declaring = starting(sql[start : start + 8], _HAS_A_BODY), 0, False
    for at in range(start, len(sql)):
        word = sql[at].word
        if word == ";" and depth <= 0 and not is_declaring:
            return at
        if has_a_body and word_at(sql, at - 1) not in (".", "END"):
            following = word_at(sql, at + 1)
            opens = word == "BEGIN" and following not in (";", "TRANSACTION", "WORK")
            closes = word == "END" and following not in _ENDS_OTHER_THAN_A_BLOCK
            is_declaring = (is_declaring or (word == "DECLARE" and not depth)) and not opens
            depth += (opens or word == "CASE") - closes
    if depth > 0 or is_declaring:  # or all that follows it would be taken for its body
        raise CannotPriceError("the body of a procedure or a function has no END")
    return len(sql)


def _numbered(statement: Sql) -> Sql:
    count = itertools.count(1)
    return tuple(t._replace(key=str(next(count))) if t.key == "?" else t for t in statement)
