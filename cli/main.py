"""The entry point, and the one place where an error becomes a message and an exit code."""

import errno
import importlib
import keyword
import os
import resource
import sys
import warnings

import click

from kapso_cost.cli.output import Exit, complain, discard_stdout
from kapso_cost.contract.errors import KapsoCostError
from kapso_cost.runner import progress
from kapso_cost.runner.client import shared_server

_ESTIMATING = ("try", "verify", "check", "run")
_COMMANDS = ("init", *_ESTIMATING, "watch", "history", "show", "report", "clean", "mcp")
_FEWEST_FILES = 16  # with a lower `ulimit -n`, libraries fail with misleading errors
_NO_STDOUT = "stdout is closed, so the answer cannot be written"


class _Commands(click.Group):
    """A group that imports only the command that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        command: click.Command = importlib.import_module(f"kapso_cost.cli.{module}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in _ESTIMATING:  # the server boots while the command is imported
            shared_server().start()
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click would exit 1, which here means a refusal
            discard_stdout()
            raise KapsoCostError(_NO_STDOUT) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kapso-cost")
def cli() -> None:
    """What would this git ref cost to run?

    \b
    Exit codes: 0 fine; 1 refused, or a check failed; 2 usage, config,
    repository or ref; 3 the estimator failed; 130 interrupted.
    """


def main() -> int:
    warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
    try:
        _check_surroundings()
        if sys.stderr.isatty():  # a slow estimator, such as Dbt, then says how far it has come
            os.environ.setdefault(progress.SHOWN, "1")
        return int(cli.main(prog_name="kapso-cost", standalone_mode=False) or Exit.FINE)
    except click.ClickException as error:
        error.show()
        return Exit.USAGE
    except KapsoCostError as error:
        complain(f"error: {error}")
        return Exit.of(error)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            discard_stdout()
        remedy = "; raise the limit with `ulimit -n`" * (error.errno == errno.EMFILE)
        complain(f"error: {error}{remedy}")
        return Exit.USAGE
    except (click.Abort, KeyboardInterrupt):
        complain("interrupted")
        return Exit.INTERRUPTED


def _check_surroundings() -> None:
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    if sys.stdout is None:
        raise KapsoCostError(_NO_STDOUT)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if 0 <= (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < _FEWEST_FILES:
        raise KapsoCostError(f"only {limit} files may be open; raise the limit with `ulimit -n`")
    try:
        os.getcwd()
    except FileNotFoundError:
        raise KapsoCostError("the current folder no longer exists; change to another") from None
