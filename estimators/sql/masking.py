"""An engine's message may quote a literal, and a literal may be a password."""

import re

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.contract.text import one_line
from kapso_cost.estimators.sql.tokens import STRING, contents, lex
from kapso_cost.estimators.values import Statement, Traits

_IN_QUOTES = re.compile(r"""(?<!\w)(['"`])(.+?)\1(?!\w)""")
_SHORTEST_SECRET = 4


class UnreadableFile(CannotPriceError):
    """Its message is not masked, as it must show the path. A URL loses its login and its query."""

    @classmethod
    def at(cls, path: str, remedy: str) -> "UnreadableFile":
        shown = re.sub(r"(?<=://).*@|\?.*", "...", path) if "://" in path else path
        return cls(f"it reads the file {shown}, which is not allowed; {remedy}")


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
