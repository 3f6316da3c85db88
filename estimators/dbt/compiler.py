"""Asking the driver for a project's models."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kapso_cost.contract.text import clip, one_line
from kapso_cost.estimators.dbt.project import Code, Node, Project

_NO_CONNECTION = "connection never acquired"
_QUERIES_WAREHOUSE = (
    "it queries the warehouse as it compiles, as run_query does, and a candidate's SQL is never "
    "run; give it the values in `vars`, or a default for when `flags.WHICH == 'compile'`"
)


class NodeError(ValueError):
    def __init__(self, message: str, key: str) -> None:
        super().__init__(_QUERIES_WAREHOUSE if _NO_CONNECTION in message else message)
        self.key = key


@dataclass(frozen=True)
class Compiler:
    """A project is known by its folder, and is parsed before anything else is asked of it."""

    process: "subprocess.Popen[bytes]"

    def parse(self, folder: Path) -> Project:
        found = self._ask("parse", folder)
        return Project(**found | {"nodes": {k: Node(**v) for k, v in found["nodes"].items()}})

    def select(self, folder: Path, select: Sequence[str]) -> frozenset[str]:
        return frozenset(self._ask("select", folder, select))

    def compile(
        self, folder: Path, wanted: Collection[str], next_runs: Collection[str], full_refresh: bool
    ) -> dict[str, Code]:
        """`is_incremental()` is true in `next_runs`. Raises NodeError for the first that fails."""
        found = self._ask("compile", folder, [*wanted], [*next_runs], full_refresh)
        return {key: Code(*parts) for key, parts in found.items()}

    def send(self, message: object) -> None:
        assert self.process.stdin
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def _ask(self, method: str, folder: Path, *arguments: object) -> Any:
        assert self.process.stdout
        self.send([method, [str(folder), *arguments]])
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"dbt stopped with exit code {self.process.wait()}")
        if "result" in (answer := json.loads(line)):
            return answer["result"]
        message, key = answer["failure"]
        message = clip(one_line(message), 1000)
        raise NodeError(message, key) if key else ValueError(f"dbt failed: {message}")


@contextlib.contextmanager
def start_compiler(scratch: Path, options: Sequence[str]) -> Iterator[Compiler]:
    """All that dbt writes goes to `scratch`, wherever the project would send it."""
    paths = [f"--target-path={scratch / 'target'}", f"--log-path={scratch / 'logs'}"]
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("driver.py")],
        cwd=scratch,
        env={**os.environ, "DO_NOT_TRACK": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        compiler = Compiler(process)
        compiler.send([*options, *paths])  # not as arguments, which anyone can read in `ps`
        yield compiler
