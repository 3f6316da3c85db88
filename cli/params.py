"""The options and value types that commands share.

A type raises `BadParameter`, because click 8.2 drops the words of a `ValueError`.
"""

import json
import math
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from kapso_cost.contract.context import NodeFields
from kapso_cost.engine.options import DEFAULT_TIMEOUT, Options

_Command = TypeVar("_Command", bound=Callable[..., object])

_SIZE = re.compile(r"(\d+\.?\d*)\s*(?:([kmgt])(i?)(b?)|b)?", re.IGNORECASE)


def amount(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise click.BadParameter(f"{text!r} is not a number from 0 up, such as 2.5")
    return number


def fraction(text: str) -> float:
    return amount(text.removesuffix("%")) / (100 if text.endswith("%") else 1)


def seconds(text: str) -> float | None:
    if str(text).lower() == "none":
        return None
    if not (number := amount(str(text).removesuffix("s"))):
        raise click.BadParameter("0 would allow no time at all; write 'none' for no limit")
    return number


def size(text: str) -> int | None:
    """Parse a size. 2GiB and 2G count in 1024s, 2GB in 1000s, and a bare number is bytes."""
    if text.lower() == "none":
        return None
    if not (match := _SIZE.fullmatch(text.strip())):
        raise click.BadParameter(f"{text!r} is not a size, such as 512MiB or 2GiB, or 'none'")
    number, prefix, binary, byte = match.groups("")
    base = 1000 if byte and not binary else 1024
    count = int(float(number) * base ** " kmgt".index(prefix.lower() or " "))
    if count < 2**20:
        raise click.BadParameter(f"{text!r} is only {count} bytes; give a unit, as in 512MiB")
    return count


def node_fields(text: str) -> NodeFields:
    try:
        fields = json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f"it is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise click.BadParameter("""write a JSON object, such as '{"solution": "Add an index"}'""")
    return NodeFields(fields)


def stack(*decorators: Callable[[_Command], _Command]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _from_here(_: click.Context, __: click.Parameter, paths: tuple[str, ...]) -> tuple[str, ...]:
    """Make paths absolute before a command changes to the top of the working copy."""
    return tuple(path and os.path.abspath(os.path.expanduser(path)) for path in paths)


confinement = stack(
    click.option("--confine", is_flag=True,
                 help="Let the estimator write only in its worktree and a temporary folder."),
    click.option("--writable", multiple=True, callback=_from_here, metavar="PATH",
                 help="Confine the estimator, but let it write here too. Repeatable."),
)  # fmt: skip

proof_terms = stack(
    click.option("--accept", multiple=True, metavar="GLOB",
                 help="An item, or a file, that is meant to differ. Repeatable."),
    click.option("--append-only", is_flag=True,
                 help="Declare that source rows arrive in time order, and never change."),
)  # fmt: skip

estimator_limits = stack(
    click.option("--timeout", type=seconds, default=f"{DEFAULT_TIMEOUT:g}", show_default=True,
                 metavar="SECONDS", help="The estimator's time limit, or 'none'."),
    click.option("--memory", "memory_limit", type=size, default="4GiB", show_default=True,
                 metavar="SIZE", help="The estimator's memory limit, or 'none'."),
)  # fmt: skip

estimate_options = stack(
    click.argument("estimator"),
    click.option("--ref", "refs", multiple=True, metavar="REF",
                 help="A branch, tag or commit. Repeatable.  [default: HEAD]"),
    click.option("--repo", default=".", metavar="DIR", help="The repository.  [default: .]"),
    click.option("--unit", metavar="UNIT", help="The unit that the estimate must have."),
    estimator_limits,
    confinement,
    click.option("--path", "paths", multiple=True, metavar="PATH",
                 help="Give the estimator only this file, folder or glob. Repeatable."),
    click.option("--parent-ref", metavar="REF",
                 help="context.parent_ref  [default: the first parent]"),
    click.option("--iteration", type=click.IntRange(1), default=1, metavar="N",
                 help="context.iteration  [default: 1]"),
    click.option("--goal", default="", help="context.goal"),
    click.option("--node", type=node_fields, metavar="JSON", help="Fields to set on context.node."),
)  # fmt: skip


def was_typed(name: str) -> bool:
    """Whether the running command got this parameter on its command line."""
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def either(choice: str, **given: bool) -> tuple[bool, ...]:
    """Pick one of several exclusive options. The command line wins over the settings file."""
    chosen = [name for name in given if given[name]]
    if len(chosen := list(filter(was_typed, chosen)) or chosen) > 1:
        raise click.UsageError(f"give {choice}, not both")
    return tuple(name in chosen for name in given)


def writable_paths(confine: bool, writable: tuple[str, ...]) -> tuple[str, ...] | None:
    """Turn --confine and --writable into the `writable` option, where None is unconfined."""
    if writable and not confine:  # it implies `confine`, unless --no-confine was typed
        if was_typed("confine") and was_typed("writable"):
            raise click.UsageError("give --writable or --no-confine, not both")
        confine = not was_typed("confine")
    return writable if confine else None


def to_options(
    *, confine: bool, writable: tuple[str, ...], paths: tuple[str, ...] = (), **given: Any
) -> Options:
    try:
        return Options(
            paths=paths or None,
            writable=writable_paths(confine, writable),
            import_from=os.getcwd(),
            **given,
        )
    except ValueError as error:
        raise click.UsageError(str(error)) from None
