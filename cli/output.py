"""Printing. Control characters are escaped, so that nobody's text can drive the terminal."""

import codecs
import contextlib
import csv
import enum
import itertools
import json
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import click

from kapso_cost.contract.errors import EstimatorError, KapsoCostError
from kapso_cost.contract.text import one_line, printable

_GAP = "  "
_NARROWEST = 8


class Exit(enum.IntEnum):
    """The exit codes of every command. Of several that apply, the highest wins."""

    FINE = 0
    REFUSED = 1
    USAGE = 2
    ESTIMATOR = 3
    INTERRUPTED = 130

    @classmethod
    def of(cls, error: KapsoCostError) -> "Exit":
        return cls.ESTIMATOR if isinstance(error, EstimatorError) else cls.USAGE


def say(text: str = "") -> None:
    """Print a line on stdout."""
    sys.stdout.write(f"{printable(text)}\n")
    sys.stdout.flush()


def complain(text: str) -> None:
    """Print a line on stderr."""
    sys.stderr.write(f"{printable(text)}\n")


def say_json(value: object) -> None:
    say(json.dumps(value, allow_nan=False))


@contextlib.contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Turn an `ImportError` in the block into an error that names the extra to install."""
    try:
        yield
    except ImportError as error:
        remedy = f"install kapso-cost with its {extra} extra: pip install '.[{extra}]' in its clone"
        raise click.ClickException(f"{error}; {remedy}") from None


def to_stderr() -> Callable[[bytes], object]:
    """Make a function that copies one child's output to stderr, as it arrives."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def write(data: bytes) -> None:
        sys.stderr.write(printable(decoder.decode(data)))
        sys.stderr.flush()

    return write


def say_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, numbers: Collection[str] = ()
) -> None:
    """Print a table. Columns in `numbers` are right-aligned; on a terminal, others fold to fit.

    rich measures the text, but its own tables take a second for a thousand rows.
    """
    from rich.cells import cell_len, chop_cells

    table = [[one_line(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    if sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - len(_GAP) * (len(header) - 1)
        _narrow(widths, [i for i, name in enumerate(header) if name not in numbers], room)

    def fold(cell: str, width: int) -> list[str]:
        if cell_len(cell) <= width:
            return [cell]
        return [part for line in textwrap.wrap(cell, width) for part in chop_cells(line, width)]

    def pad(part: str, width: int, name: str) -> str:
        padding = " " * (width - cell_len(part))
        return padding + part if name in numbers else part + padding

    lines = (
        _GAP.join(map(pad, parts, widths, header)).rstrip()
        for row in table
        for parts in itertools.zip_longest(*map(fold, row, widths), fillvalue="")
    )
    say("\n".join(lines))


def _narrow(widths: list[int], foldable: Sequence[int], room: int) -> None:
    """Shrink the widest foldable columns until all fit in `room`, or none can shrink."""
    for column in foldable:
        widths[column] = min(widths[column], max(room, _NARROWEST))
    while foldable and sum(widths) > room:
        if widths[widest := max(foldable, key=widths.__getitem__)] <= _NARROWEST:
            return
        widths[widest] -= 1


def say_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def inert(cell: object) -> object:
        """Escape a cell that a spreadsheet would run as a formula."""
        if not isinstance(cell, str):
            return cell
        return printable(f"'{cell}" if cell.lstrip().startswith(tuple("=+-@")) else cell)

    # Quoted, or a spreadsheet that splits at semicolons would find new cells inside the text.
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([header, *(map(inert, row) for row in rows)])


def discard_stdout() -> None:
    """Point stdout at /dev/null, or Python's flush at exit fails and changes the exit code."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
