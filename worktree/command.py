"""Running git so that it never prompts, runs a hook, or follows a leaked variable."""

import contextlib
import functools
import os
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from kapso_cost.contract.errors import WorktreeError

IDENTITY = ("-c", "user.name=kapso-cost", "-c", "user.email=kapso-cost@example.invalid")

_QUIET = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "false", "SSH_ASKPASS_REQUIRE": "never"}
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")


class GitFailure(WorktreeError):
    """git exited with an error."""


@dataclass(frozen=True)
class Git:
    """The git command, in one folder and with fixed global options."""

    cwd: Path
    options: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, *args: str, stdin: bytes = b"") -> bytes:
        command = ["git", "-C", str(self.cwd), *_NO_HOOKS, *self.options, *args]
        # GitPython's `env=` can add a variable but not remove one.
        if leaked := [f"-u{name}" for name in _repository_variables() if name in os.environ]:
            command = ["env", *leaked, *command]
        return _execute(command, {**_QUIET, **self.env}, stdin)

    def text(self, *args: str, stdin: bytes = b"") -> str:
        return os.fsdecode(self(*args, stdin=stdin)).removesuffix("\n")


def clean_environment() -> dict[str, str]:
    """The current environment without what ties git to one repository.

    A git hook exports those, and a leaked GIT_INDEX_FILE would let a command
    in our worktree overwrite the user's index.
    """
    leaked = _repository_variables()
    return {name: value for name, value in os.environ.items() if name not in leaked}


@functools.cache
def _repository_variables() -> frozenset[str]:
    return frozenset(_execute(["git", "rev-parse", "--local-env-vars"], {}, b"").decode().split())


def _execute(command: list[str], env: dict[str, str], stdin: bytes) -> bytes:
    try:
        import git  # slow, so it is imported while the fork server starts
    except ImportError as error:
        raise WorktreeError("cannot run git; install git 2.32 or later, on PATH") from error

    # In a session of its own, ssh has no terminal to ask for a passphrase on.
    handle = git.Git(os.sep).execute(
        command, as_process=True, istream=subprocess.PIPE, env=env, start_new_session=True
    )
    process = cast("subprocess.Popen[bytes]", handle.proc)
    with process:
        try:
            stdout, stderr = process.communicate(stdin)
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise
    if process.returncode:
        raise GitFailure(stderr.decode(errors="replace").strip() or "git failed without a word")
    return stdout
