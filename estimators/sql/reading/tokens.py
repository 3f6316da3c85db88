"""SQL as a row of tokens that remember their own text.

sqlglot says where strings, quoted names and comments start and end. Nothing is generated from a
syntax tree: an engine gets what the user wrote, and is the only judge of its syntax.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.contract.text import clip, one_line
from kapso_cost.estimators.interface import Traits

if TYPE_CHECKING:
    from sqlglot.tokens import Tokenizer

STRING, QUOTED, PLACEHOLDER = "'", '"', "<placeholder>"

_NO_BREAK = "\N{NO-BREAK SPACE}"
_COMMAND_NAME = re.compile(r".(?:[A-Za-z_]+|\S)?")
# sqlglot would read `$1,$2` as the start of a dollar-quoted string.
_LONE_DOLLAR = re.compile(r"(?<![\w$])\$(?=\w+\b(?!\$))")


class Token(NamedTuple):
    """A piece of text. `word` is that in upper case, or `STRING`, `QUOTED` or `PLACEHOLDER`."""

    text: str
    word: str
    before: str = " "  # white space and comments
    key: str = ""  # a placeholder's name or number


Sql = tuple[Token, ...]


@functools.lru_cache(maxsize=8)  # as each check of a statement reads it again
def lex(text: str, traits: Traits) -> Sql:
    """A text's tokens. Raises `CannotPriceError` if a quote or a comment is not closed."""
    tokens = _lex(text, traits)
    if _NO_BREAK in text:  # as pasted from a web page
        tokens = (token._replace(before=token.before.replace(_NO_BREAK, " ")) for token in tokens)
    return tuple(tokens)


def _lex(text: str, traits: Traits) -> Iterator[Token]:
    from sqlglot.errors import TokenError

    tokenizer = _tokenizer(traits.dialect)(traits.dialect)
    try:
        found = tokenizer.tokenize(_LONE_DOLLAR.sub("_", text))
    except TokenError as error:  # whose own message quotes the text
        line = re.search(r" from (\d+):", str(error.__cause__))
        where = f" (line {line[1]})" if line else ""
        raise CannotPriceError(f"a quote or comment is not closed{where}") from None
    placeholder, done = re.compile(traits.placeholder), 0
    for token in found:
        start, end, kind = token.start, token.end + 1, token.token_type.name
        if start < done or kind == "HINT":
            continue
        before = text[done:start]
        if kind.endswith("STRING") or kind == "IDENTIFIER":
            yield Token(text[start:end], QUOTED if kind == "IDENTIFIER" else STRING, before)
        elif match := placeholder.match(text, start):
            end = match.end()
            yield Token(match[0], PLACEHOLDER, before, next(filter(None, match.groups())))
        else:
            yield from _words(text[start:end], token.text.split(), before)
        done = end


def contents(token: Token, traits: Traits) -> str:
    """What is between the quotes of a string or a name, with its escapes undone."""
    if token.word not in (STRING, QUOTED):
        return token.text
    return _tokenizer(traits.dialect)(traits.dialect).tokenize(token.text)[0].text


def literal(value: object, traits: Traits) -> str:
    """A value as SQL. A list gives its items, with commas between them."""
    from sqlglot import exp

    if isinstance(value, list | tuple):
        return ", ".join(literal(each, traits) for each in value)
    try:
        text = exp.convert(value).sql(traits.dialect)
    except ValueError:
        raise CannotPriceError(f"SQL has no literal for a {type(value).__name__}") from None
    return f"({text})" if text.startswith("-") else text  # after a minus, it would be a comment


def _words(text: str, words: list[str], before: str) -> list[Token]:
    """Split what sqlglot takes for one token, such as `ORDER BY` with any comment inside it."""
    if len(words) <= 1:
        return [Token(text, text.upper(), before)]
    pattern = "(.+)".join(f"({re.escape(word)})" for word in words)
    parts = [before, *re.split(pattern, text, flags=re.IGNORECASE | re.DOTALL)[1:-1]]
    gaps_and_words = zip(parts[::2], parts[1::2], strict=True)
    return [Token(word, word.upper(), gap) for gap, word in gaps_and_words]


@functools.cache
def _tokenizer(dialect: str) -> "type[Tokenizer]":
    import sqlglot

    usual = sqlglot.Dialect.get_or_raise(dialect).tokenizer_class
    # After a "command" such as REFRESH, the usual one makes a single token of the rest.
    # sqlglot 30.8 does not let a subclass inherit the escapes of E'...'.
    changes = {"COMMANDS": set(), "BYTE_STRING_ESCAPES": usual.BYTE_STRING_ESCAPES}
    return type(usual.__name__, (usual,), changes)


def compose(template: str, *parts: Sql) -> Sql:
    """Our own words, which spaces separate, with one of `parts` for each `{}`."""
    tokens: list[Token] = []
    rest = iter(parts)
    for word in template.split():
        tokens += spaced(next(rest)) if word == "{}" else [Token(word, word.upper())]
    return tuple(tokens)


def joined(separator: str, parts: Iterable[Sql]) -> Sql:
    parts = list(parts)
    return compose(f" {separator} ".join(["{}"] * len(parts)), *parts)


def spaced(sql: Sql) -> Sql:
    return (sql[0]._replace(before=" "), *sql[1:]) if sql else ()


def verbatim(text: str) -> Sql:
    """Our own SQL, which nothing will look into, as one token."""
    return (Token(text, text.upper()),)


def render(sql: Sql, bind: Callable[[Token], str] = lambda token: token.text) -> str:
    return "".join(t.before + (bind(t) if t.key else t.text) for t in sql).strip()


def bare(sql: Sql) -> str:
    """SQL as text, with no comments and nothing in its strings, which may hold a password."""
    texts = (" " * bool(t.before) + ("'...'" if t.word == STRING else t.text) for t in sql)
    return "".join(texts).strip()


def shown(sql: Sql) -> str:
    """A statement's start. Of a client's command, which may hold a password, only the name."""
    sql = sql[:80]
    for at, token in enumerate(sql):
        starts_line = not at or "\n" in token.before
        if token.text.startswith("\\") or (starts_line and token.text.startswith((".", "!"))):
            name = _COMMAND_NAME.findall(token.text + bare(sql[at + 1 : at + 2]))[0]
            return clip(one_line(f"{bare(sql[:at])} {name}".strip()), 80)
    return clip(one_line(bare(sql)), 80)


def outline(sql: Sql) -> str:
    """A statement's words with one space between them, and without the contents of quotes."""
    return " ".join(token.word for token in sql)


def outermost(sql: Sql) -> Iterator[int]:
    """The positions of the tokens that no brackets enclose, the outer brackets included."""
    depth, angles, previous = 0, 0, ""  # a type such as STRUCT<a INT, b INT> has angle brackets
    for position, (_, word, _, _) in enumerate(sql):
        depth -= word in (")", "]", "}")
        angles -= min(angles, len(word)) if word in (">", ">>") else 0
        if depth == angles == 0:
            yield position
        depth += word in ("(", "[", "{")
        angles += word == "<" and (angles > 0 or previous in ("STRUCT", "ARRAY", "TABLE"))
        previous = word


def find(sql: Sql, *phrases: str) -> int:
    """Where the first of `phrases` stands outside brackets, or else the length."""
    sought = [phrase.split() for phrase in phrases]
    firsts = {words[0] for words in sought}
    for at in (at for at in outermost(sql) if sql[at].word in firsts):
        is_keyword = word_at(sql, at - 1) not in (".", "DISTINCT")  # IS DISTINCT FROM
        if is_keyword and any([t.word for t in sql[at : at + len(s)]] == s for s in sought):
            return at
    return len(sql)


def items(sql: Sql) -> list[Sql]:
    """The parts of a list with commas."""
    commas = [at for at in outermost(sql) if sql[at].word == ","]
    edges = itertools.pairwise([-1, *commas, len(sql)])
    return [sql[start + 1 : end] for start, end in edges if end > start + 1]


def bracketed(sql: Sql, start: int) -> Sql:
    """What is inside the bracket that opens at `start`."""
    return sql[start + 1 : start + find(sql[start:], ")")]


def word_at(sql: Sql, position: int) -> str:
    return sql[position].word if 0 <= position < len(sql) else ""


def starting(sql: Sql, pattern: str) -> int:
    """How many tokens at the start match a pattern of words. 0 if they do not."""
    match = re.match(rf"(?:{pattern})(?= |$)", outline(sql[:24]))
    return len(match[0].split()) if match else 0
