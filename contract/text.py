"""Making text fit for a message: safe to print, short, and with sizes and counts spelled out."""

import re
import reprlib

# Control characters but tab and newline, line separators, bidirectional
# overrides, and the lone surrogates that no encoder accepts.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 120
_BRIEF.maxlevel = 2


def printable(text: str) -> str:
    """Escape control characters, so that a terminal shows them and does not act on them."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """Make text safe to show on one line, where a line break could forge a row."""
    return printable(" ".join(text.split()))


def brief(value: object) -> str:
    """A `repr` short enough for a message, however large the value."""
    return _BRIEF.repr(value)


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def size(number: int) -> str:
    if number < 2**20:
        return f"{number} bytes"
    return f"{number / 2**30:.3g} GiB" if number >= 2**30 else f"{number / 2**20:.4g} MiB"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
