"""Printing. Whatever passes through here is shown as text, whoever wrote it."""

import codecs
import enum
import json
import re
import sys
from collections.abc import Callable, Collection, Iterable, Sequence

from kapso_cost.contract.errors import EstimatorError, KapsoCostError
from kapso_cost.contract.text import one_line, printable

_UNWRAPPED = 10_000  # columns, for a pipe or a file


class Exit(enum.IntEnum):
    FINE = 0
    REFUSED = 1
    USAGE = 2
    ESTIMATOR = 3
    INTERRUPTED = 130

    @classmethod
    def of(cls, error: KapsoCostError) -> "Exit":
        return cls.ESTIMATOR if isinstance(error, EstimatorError) else cls.USAGE


def say(text: str = "") -> None:
    sys.stdout.write(f"{printable(text)}\n")
    sys.stdout.flush()


def complain(text: str) -> None:
    sys.stderr.write(f"{printable(text)}\n")


def say_json(value: object) -> None:
    say(json.dumps(value, allow_nan=False).replace("\x7f", "\\u007f"))


def to_stderr() -> Callable[[bytes], object]:
    """A sink for one child's output."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def write(data: bytes) -> None:
        sys.stderr.write(printable(decoder.decode(data)))
        sys.stderr.flush()

    return write


def say_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, numbers: Collection[str] = ()
) -> None:
    """The columns named in `numbers` are set right, and never wrapped."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, padding=(0, 2, 0, 0))
    for name in header:
        if name in numbers:
            table.add_column(Text(one_line(name)), justify="right", no_wrap=True)
        else:
            table.add_column(Text(one_line(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED)
    with console.capture() as captured:
        console.print(table)
    sys.stdout.writelines(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def say_markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        # An underscore inside a word is not emphasis.
        markup = r"[\\`*\[\]<>|&~$@]|:(?=/)|(?<![^\W_])_|_(?![^\W_])"
        cells = (re.sub(markup, r"\\\g<0>", one_line(cell)) for cell in row)
        say(f"| {' | '.join(cells)} |")
