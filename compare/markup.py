"""Other people's text in GitHub's Markdown.

GitHub looks for mentions, issue numbers and emoji after it has read any backslashes, so
escaping does not stop them. Only a code span does.
"""

import re
from collections.abc import Sequence

from kapso_cost.contract.text import one_line

READER = "↳ "  # before an item that is listed under its cause
NUMBER_COLUMNS = (
    *("rows", "base", "base a month", "a month", "measured", "amount", "share", "change"),
    *("a run", "runs a month", "trend"),
)

_WORD = r"[^\W\d_]+(?:['-][^\W\d_]+)*"
_NUMBER = r"[-+]?\d{1,6}(?:[.,]\d{1,9})*(?:e[-+]\d+)?[%MBT]?"
_HARMLESS = re.compile(rf"-|\(?(?:{_WORD}|{_NUMBER})\)?[,.;:]?")
_CODE_COLUMNS = ("ref", "item", "was", "metadata")


def code(text: str) -> str:
    """Text as a code span, on one line."""
    text = one_line(text) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def prose(text: str) -> str:
    """Text on one line, with all but plain words and numbers in code spans."""
    return " ".join(map(_word, one_line(text).split()))


def _word(word: str) -> str:
    if _HARMLESS.fullmatch(word):
        return word
    return code(word[:-1]) + word[-1] if word[1:].endswith(tuple(",.;:")) else code(word)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["--:" if name in NUMBER_COLUMNS else "---" for name in header]
    lines = [header, rule, *(map(_cell, header, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(column: str, text: str) -> str:
    mark = READER * text.startswith(READER)
    text = text.removeprefix(mark)
    marked = mark + (code(text) if text and column in _CODE_COLUMNS else prose(text))
    # A bar ends a cell even in a code span, unless an odd number of backslashes leads it.
    return re.sub(r"(\\*)\|", r"\1\1\\|", marked)
