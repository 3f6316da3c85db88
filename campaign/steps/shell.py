"""Running a builder or an evaluator: supervised, under a deadline, and logged to files."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from kapso_cost.campaign.model.campaign import EndReason, Node
from kapso_cost.campaign.model.events import CommandEnd
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.store.files import Logs, is_at, writing
from kapso_cost.contract.errors import ConfigError
from kapso_cost.contract.text import one_line
from kapso_cost.runner import job
from kapso_cost.runner.client import ForkServer, Stop, Stopped, never
from kapso_cost.worktree.command import clean_environment

_QUOTED_BYTES = 500
_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)


@dataclass(frozen=True)
class Shell:
    """One lane's way to run commands. Setting `stop` ends them."""

    server: ForkServer
    request: Request
    lane: int
    stop: threading.Event

    def environment(self, node: Node, cwd: Path) -> dict[str, str]:
        return {
            "PYTHONUNBUFFERED": "1",  # or a kill would lose the cost that it had printed
            **self.request.params.environment(clean_environment(), self.lane),
            "PWD": str(cwd),
            "KAPSO_ITERATION": str(node.node_id + 1),
        }

    def run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        logs: Sequence[int],
        stdin: IO[bytes] | None = None,
        is_overrun: Stop = never,
    ) -> CommandEnd:
        """Run a command in the folder that `env` has for PWD."""
        task = job.Job(job.Command(argv), env["PWD"], env, self.request.seconds)
        start = time.monotonic()
        with open(os.devnull, "rb") as nothing:
            streams = [(stdin or nothing).fileno(), *logs, nothing.fileno()]
            try:
                ended = self.server.run(
                    task, streams, {}, lambda: self.stop.is_set() or is_overrun()
                )
            except Stopped:
                cause: EndReason = "interrupted" if self.stop.is_set() else "overrun"
                return CommandEnd(ending=cause, seconds=time.monotonic() - start)
        if ended.returncode == 0:
            return CommandEnd(ending="completed", returncode=0, seconds=ended.seconds)
        # A signal to every process may reach the command a moment before it reaches us.
        if self.stop.wait(0.5 if ended.returncode in _TERMINATED else 0):
            return CommandEnd(ending="interrupted", seconds=time.monotonic() - start)
        ending: EndReason = (
            "failed" if ended.returncode else "deadline" if ended.exceeded else "lost"
        )
        output, errors = (tail(log, _QUOTED_BYTES) for log in logs)
        return CommandEnd(
            ending=ending,
            returncode=ended.returncode,
            seconds=ended.seconds or time.monotonic() - start,
            deadline=self.request.seconds,
            last_error=errors.splitlines()[-1] if errors else "",
            last_output="" if errors else one_line(output),
        )


@contextlib.contextmanager
def opened(logs: Logs) -> Iterator[list[int]]:
    """New logs, to be read through their descriptors, which a `git clean` cannot take away."""
    with contextlib.ExitStack() as stack:
        with writing(logs.stdout):
            logs.stdout.parent.mkdir(parents=True, exist_ok=True)
            files = [stack.enter_context(open(path, "a+b")) for path in logs]
            for file in files:
                file.truncate(0)
        yield [file.fileno() for file in files]
        for file, path in zip(files, logs, strict=True):
            if not is_at(file.fileno(), path):
                with contextlib.suppress(OSError):
                    _put_back(file, path)


def _put_back(log: IO[bytes], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    log.seek(0)
    with open(path, "wb") as copy:
        shutil.copyfileobj(log, copy)


def tail(log: int, size: int) -> str:
    start = max(0, os.fstat(log).st_size - size)
    return os.pread(log, size, start).decode(errors="replace").strip()


def require_runnable(request: Request) -> None:
    """Catch a mistyped program, which would be charged for on every candidate."""
    env = request.params.environment(clean_environment(), 0)
    for role, command in (("builder", request.builder), ("evaluator", request.evaluator)):
        # A relative path is the worktree's to answer, and anything fancier the shell's.
        if program := re.match(r"\s*([\w.-]+|/[\w./-]+)(?:\s+[^\s(]|\s*$)", command or ""):
            lookup = ["/bin/sh", "-c", 'command -v "$0"', program[1]]
            if subprocess.run(lookup, env=env, capture_output=True).returncode:
                raise ConfigError(f"the {role}'s program {program[1]!r} is not found")
