"""Running a builder or an evaluator: supervised, under a deadline, and logged to files."""

import contextlib
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.request import Request
from kapso_cost.campaign.store.files import writing
from kapso_cost.contract.errors import ConfigError
from kapso_cost.runner.client import ForkServer, Stop
from kapso_cost.runner.job import Command, Ending, Job
from kapso_cost.worktree.command import clean_environment


class Logs(NamedTuple):
    stdout: Path
    stderr: Path

    @classmethod
    def of(cls, folder: Path, node: Node, role: str) -> "Logs":
        return cls(*(folder / f"{node.node_id}.{role}.{name}" for name in ("stdout", "stderr")))

    def existing(self) -> "Logs":
        """With an empty file in the place of one that was never written."""
        return Logs(*(path if path.exists() else Path(os.devnull) for path in self))


@dataclass(frozen=True)
class Shell:
    """One lane's way to run commands."""

    server: ForkServer
    request: Request
    lane: int
    stop: Stop

    def run(
        self, argv: Sequence[str], cwd: Path, node: Node, logs: Logs, stdin: IO[bytes] | None = None
    ) -> Ending:
        env = {
            "PYTHONUNBUFFERED": "1",  # or a kill would lose the cost that it had printed
            **self.request.params.environment(clean_environment(), self.lane),
            "PWD": str(cwd),
            "KAPSO_ITERATION": str(node.node_id + 1),
        }
        job = Job(Command(argv), str(cwd), env, self.request.seconds)
        with contextlib.ExitStack() as stack:
            nothing = stack.enter_context(open(os.devnull, "rb"))
            with writing(logs.stdout):
                logs.stdout.parent.mkdir(exist_ok=True)
                out, err = (stack.enter_context(open(path, "wb")) for path in logs)
            streams = [file.fileno() for file in (stdin or nothing, out, err, nothing)]
            return self.server.run(job, streams, {}, self.stop)

    def describe(self, ending: Ending) -> str:
        """How a run ended, as a clause that follows its name."""
        if ending.returncode == 0:
            return f"completed in {ending.seconds:.1f}s"
        if ending.exceeded:
            what = f"was killed at its {self.request.seconds:g}s deadline"
        elif ending.returncode is None:
            return "lost its supervising process"
        elif ending.returncode > 0:
            what = f"exited {ending.returncode}"
        else:
            what = f"was {ending.describe_exit()}"
        return f"{what} after {ending.seconds:.1f}s"


def require_runnable(request: Request) -> None:
    """Catch a mistyped program, which would be charged for on every candidate."""
    env = request.params.environment(clean_environment(), 0)
    for role, command in (("builder", request.builder), ("evaluator", request.evaluator)):
        # A relative path is the worktree's to answer, and anything fancier the shell's.
        if program := re.match(r"\s*([\w.-]+|/[\w./-]+)(?:\s+[^\s(]|\s*$)", command or ""):
            lookup = ["/bin/sh", "-c", 'command -v "$0"', program[1]]
            if subprocess.run(lookup, env=env, capture_output=True).returncode:
                raise ConfigError(f"the {role}'s program {program[1]!r} is not found")


def tail(path: Path, size: int) -> str:
    with open(path, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - size))
        return file.read(size).decode(errors="replace").strip()


def last_error(logs: Logs) -> str:
    lines = tail(logs.stderr, 500).splitlines()
    return f" Its last error line: {lines[-1]}" if lines else ""
