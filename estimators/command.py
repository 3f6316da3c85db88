"""The amount that a shell command prints."""

import contextlib
import os
import subprocess
import tempfile
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import brief, printable
from kapso_cost.contract.values import MAX_BYTES, TOO_LARGE, non_negative
from kapso_cost.estimators.base import ReadyMade
from kapso_cost.estimators.confinement import HINT, can_confine, confined_process, mentions_denial
from kapso_cost.estimators.documents import load_json, value_at
from kapso_cost.runner import pipelines

_STDERR_SHOWN = 2000
_NOT_CONFINED = "The command was not confined, which needs Linux 6.2: it could write to your files."


@dataclass(frozen=True)
class Command(ReadyMade):
    """Runs `command` with `sh` in the worktree, and reads a number or the `key` of its JSON.

    Where the kernel allows, it can write only to the worktree, its TMPDIR and `writable`.
    The command's text is shown nowhere, as it may hold a secret.
    """

    command: str = field(repr=False)
    _: KW_ONLY
    key: str | None = None
    unit: str = "credits"

    def __post_init__(self) -> None:
        if not isinstance(self.command, str) or not self.command.strip():
            raise TypeError("command must be one line for the shell, as text")

    def _estimate(self, root: Path) -> CostEstimate:
        printed, source = _run(self.command, root), "the command's output"
        if self.key is None:
            value: object = printed.decode("utf-8-sig", errors="replace").strip()
        else:
            try:
                document = load_json(printed)
            except ValueError as error:
                raise ValueError(f"{source} is not JSON ({error}): {brief(printed)}") from None
            value, source = value_at(document, self.key, source), f"{self.key} in {source}"
        with contextlib.suppress(ValueError):
            value = float(value) if isinstance(value, str) else value
        metadata = {} if can_confine() else {"notes": [_NOT_CONFINED]}
        try:
            return CostEstimate(non_negative(value), self.unit, source, metadata)
        except ValueError as error:
            raise ValueError(f"{source} {error}") from None


def _run(command: str, root: Path) -> bytes:
    # A file takes stderr, so that neither stream can fill up while we read the other.
    with (
        tempfile.TemporaryFile() as stderr,
        tempfile.TemporaryFile() as codes,
        confined_process(
            pipelines.shell_argv(command, codes.fileno()),
            root,
            cwd=root,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            pass_fds=[codes.fileno()],
        ) as process,
    ):
        assert process.stdout
        printed: bytes = process.stdout.read(MAX_BYTES + 1)
        if len(printed) > MAX_BYTES:
            raise ValueError(f"the command's output {TOO_LARGE}")
        code = process.wait()
        codes.seek(0)
        if code := code or pipelines.hidden_signal(codes.read()) or 0:
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - _STDERR_SHOWN))
            said = printable(stderr.read().decode(errors="replace").strip())
            if can_confine() and mentions_denial(said):
                said = said.rstrip(".") + HINT
            ending = f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"
            raise RuntimeError(f"the command {ending}: {said or 'it wrote nothing to stderr'}")
    return printed
