"""Running git so that it never prompts, runs a hook, or follows a leaked variable."""

import contextlib
import functools
import os
import selectors
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, cast

from kapso_cost.contract.errors import WorktreeError

IDENTITY = ("-c", "user.name=kapso-cost", "-c", "user.email=kapso-cost@example.invalid")

_LONGEST_ANSWER = 2**20
_WAIT_SECONDS = 5
_QUIET = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "false", "SSH_ASKPASS_REQUIRE": "never"}
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
_PRINT_STATUS = ("/bin/sh", "-c", '"$@"; printf "\\n%s" $? >&2', "sh")


class GitFailure(WorktreeError):
    """git exited with an error."""


@dataclass(frozen=True)
class Git:
    """The git command, in one folder and with fixed global options."""

    cwd: Path
    options: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __call__(self, *args: str, stdin: bytes = b"") -> bytes:
        with self.start(*args) as process:
            return process.finish(stdin)

    def text(self, *args: str, stdin: bytes = b"") -> str:
        return os.fsdecode(self(*args, stdin=stdin)).removesuffix("\n")

    def text_or_empty(self, *args: str) -> str:
        """A command's output, or nothing if it fails."""
        try:
            return self.text(*args)
        except GitFailure:
            return ""

    def start(self, *args: str) -> "Process":
        """Start a command without waiting for it."""
        command = ["git", "-C", str(self.cwd), *_NO_HOOKS, *self.options, *args]
        # GitPython's `env=` can add a variable but not remove one.
        unwanted = _repository_variables() - self.env.keys()
        if leaked := [f"-u{name}" for name in unwanted if name in os.environ]:
            command = ["env", *leaked, *command]
        return Process(command, {**_QUIET, **self.env})


class Process:
    """One run of git. Leaving the `with` block ends it, with all that it has started."""

    def __init__(self, command: list[str], env: dict[str, str]) -> None:
        try:
            import git  # slow, so it is imported while the fork server starts
        except ImportError as error:
            raise WorktreeError("cannot run git; install git 2.32 or later, on PATH") from error

        self.stderr = ""  # once it has finished
        # If the host ignores or handles SIGCHLD, the status may be lost, which Python reads as 0.
        self._prints_status = signal.getsignal(signal.SIGCHLD) != signal.SIG_DFL
        self._handle = git.Git(os.sep).execute(
            [*_PRINT_STATUS, *command] if self._prints_status else command,
            as_process=True,
            istream=subprocess.PIPE,
            env=env,
            start_new_session=True,  # so that ssh has no terminal to ask for a passphrase on
        )
        self._popen = cast("subprocess.Popen[bytes]", self._handle.proc)

    def finish(self, stdin: bytes = b"") -> bytes:
        stdout, stderr = self._popen.communicate(stdin)
        status = b"%d" % self._popen.returncode
        if self._prints_status:
            stderr, _, status = stderr.rpartition(b"\n")
        self.stderr = stderr.decode(errors="replace").strip()
        if status != b"0":
            raise GitFailure(self.stderr or "git failed with no message")
        return stdout

    def ask(self, lines: bytes) -> bytes | None:
        """Send lines to a batch command, and read its answer. None if it fails, or is long."""
        pipes = (self._popen.stdin, self._popen.stdout, self._popen.stderr)
        stdin, stdout, stderr = (cast(IO[bytes], pipe).fileno() for pipe in pipes)
        last = b"end-%s" % os.urandom(8).hex().encode()  # git echoes an unknown name: our end mark
        answer = bytearray()
        with contextlib.suppress(BrokenPipeError), selectors.PollSelector() as selector:
            for pipe in (stdout, stderr):
                selector.register(pipe, selectors.EVENT_READ)
            if selector.select(0):  # it has died, and a write could kill us with SIGPIPE
                return None
            os.write(stdin, b"%s%s\n" % (lines, last))
            while [key.fd for key, _ in selector.select(_WAIT_SECONDS)] == [stdout]:
                if not (data := os.read(stdout, 2**16)) or len(answer) > _LONGEST_ANSWER:
                    break
                answer += data
                if answer.endswith(b"\n") and last in answer[-64:]:
                    return bytes(answer.rpartition(last)[0])
        return None

    def end(self) -> None:
        with self._popen:
            if self._popen.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._popen.pid, signal.SIGKILL)
                self._popen.wait()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.end()


def clean_environment() -> dict[str, str]:
    """The current environment without what ties git to one repository.

    A git hook exports those, and a leaked GIT_INDEX_FILE would let a command
    in our worktree overwrite the user's index.
    """
    leaked = _repository_variables()
    return {name: value for name, value in os.environ.items() if name not in leaked}


@functools.cache
def _repository_variables() -> frozenset[str]:
    with Process(["git", "rev-parse", "--local-env-vars"], {}) as process:
        names = frozenset(process.finish().decode().split())
    # The user's choice about replace refs applies to any repository, so those two variables stay.
    return (names - {"GIT_NO_REPLACE_OBJECTS", "GIT_REPLACE_REF_BASE"}) | {"GIT_QUARANTINE_PATH"}
