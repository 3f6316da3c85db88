"""Following the lines of a script that are for its client, such as psql's `\\set`."""

import re
import shlex
from collections.abc import Callable

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.sql.state import State

_ONLY_PRINTS = (
    r"[\\.!](q?echo|warn|print|timing|timer|pset|[xatH]|mode|headers?|bail|(un)?restrict"
    r"|encoding|unset|d[a-zA-Z]{0,2}\+?|conninfo|define)$"
)
_INCLUDES = r"[\\.!](ir?|include(_relative)?|read|source|load)$"


def follow_command(state: State, line: str, is_priced: Callable[[str], bool]) -> None:
    command, *_ = line.split()
    if re.match(r"[\\!]set$", command) and "`" not in line:
        name, *values = _arguments(line) or [""]
        state.variables.set_text(name, "".join(values))
    elif re.match(_INCLUDES, command) and is_priced(file := " ".join(_arguments(line))):
        state.notes.append(f"It includes {file}, which is priced once, as an item of its own.")
    elif not re.match(_ONLY_PRINTS, command) or re.search(r"`|\\\\", line):
        raise CannotPriceError("no plan shows the work of this command of a client")


def _arguments(line: str) -> list[str]:
    try:
        return shlex.split(line.replace("''", "'\"'\"'") if "'''" in line else line)[1:]
    except ValueError:
        raise CannotPriceError("a quote is not closed") from None
