"""Running a builder or an evaluator: supervised, under a deadline, and logged to files."""

import os
import re
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from kapso_cost.campaign.model.campaign import EndReason, Node
from kapso_cost.campaign.model.events import CommandEnd
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.steps.output import Log, error_in
from kapso_cost.contract.errors import ConfigError
from kapso_cost.contract.text import one_line
from kapso_cost.runner import job, pipelines
from kapso_cost.runner.client import ForkServer, Sink, Stop, Stopped, never
from kapso_cost.runner.job import pipe
from kapso_cost.worktree.command import clean_environment

_QUOTED_BYTES = 500
_CODES = 199  # the descriptor for the exit codes in pipelines; scripts use lower ones
_FULL_DISK_GRACE_SECONDS = 3.0  # so that a run that is about to end can still report its cost
_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)


@dataclass(frozen=True)
class Shell:
    """Runs one lane's commands. Setting `stop` ends them."""

    server: ForkServer
    request: Request
    lane: int
    stop: threading.Event

    def environment(self, node: Node, cwd: Path) -> dict[str, str]:
        return {
            "PYTHONUNBUFFERED": "1",  # or a kill would lose the cost that it had printed
            **self.request.params.environment(clean_environment(), self.lane),
            "PWD": str(cwd),
            "KAPSO_ITERATION": str(node.iteration),
        }

    def run(
        self,
        command: str | Sequence[str],
        env: Mapping[str, str],
        logs: Sequence[Log],
        stdin: IO[bytes] | None = None,
        is_overrun: Stop = never,
    ) -> CommandEnd:
        """Run a shell command, or a list of arguments, in the folder that `env` has for PWD.

        If a log cannot be written, the command is interrupted a few seconds later, and the log's
        `error` says why.
        """
        argv = pipelines.shell_argv(command, _CODES) if isinstance(command, str) else command
        task = job.Job(job.Executable(argv, _CODES), env["PWD"], env, self.request.seconds)
        start, codes = time.monotonic(), bytearray()

        def is_interrupted() -> bool:
            since = time.monotonic() - _FULL_DISK_GRACE_SECONDS
            return self.stop.is_set() or any(
                log.failed_at and log.failed_at < since for log in logs
            )

        with open(os.devnull, "rb") as nothing, pipe() as out, pipe() as err, pipe() as reply:
            streams = [(stdin or nothing).fileno(), out[1], err[1], reply[1]]
            sinks: dict[int, Sink] = {
                out[0]: logs[0].feed,
                err[0]: logs[1].feed,
                reply[0]: codes.extend,
            }
            try:
                ended = self.server.run(
                    task, streams, sinks, lambda: is_interrupted() or is_overrun()
                )
            except Stopped:
                cause: EndReason = "interrupted" if is_interrupted() else "overrun"
                return CommandEnd(ending=cause, seconds=time.monotonic() - start)
        if ended.returncode is not None and (code := pipelines.hidden_signal(bytes(codes))):
            ended = replace(ended, returncode=code)
        if ended.returncode == 0:
            return CommandEnd(ending="completed", returncode=0, seconds=ended.seconds)
        # A signal to every process may reach the command a moment before it reaches us.
        if self.stop.wait(0.5 if ended.returncode in _TERMINATED else 0):
            return CommandEnd(ending="interrupted", seconds=time.monotonic() - start)
        cause = "failed" if ended.returncode else "deadline" if ended.exceeded else "lost"
        error = error_in(logs[1].tail())
        return CommandEnd(
            ending=cause,
            returncode=ended.returncode,
            seconds=ended.seconds or time.monotonic() - start,
            deadline=self.request.seconds,
            last_error=error,
            last_output="" if error else one_line(logs[0].tail(_QUOTED_BYTES)),
        )


def require_runnable(request: Request) -> None:
    """Catch a mistyped program, which would be charged for on every candidate."""
    env = request.params.environment(clean_environment(), 0)
    builder = request.builder if request.iterations else None
    for role, command in (("builder", builder), ("evaluator", request.evaluator)):
        if pipelines.has_pipe(command or "") and not shutil.which("bash", path=env.get("PATH")):
            raise ConfigError(f"the {role} has a pipe, which needs bash, and that is not found")
        # Check only plain names and absolute paths. A relative path depends on the worktree.
        if program := re.match(r"\s*([\w.-]+|/[\w./-]+)(?:\s+[^\s(]|\s*$)", command or ""):
            lookup = ["/bin/sh", "-c", 'command -v "$0"', program[1]]
            if subprocess.run(lookup, env=env, capture_output=True).returncode:
                raise ConfigError(f"the {role}'s program {program[1]!r} is not found")
