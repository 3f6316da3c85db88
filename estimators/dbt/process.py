"""The estimator's end of dbt's processes. dbt changes folder and keeps global state."""

import contextlib
import json
import pickle
import select
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.contract.text import clip, one_line
from kapso_cost.estimators import confinement
from kapso_cost.runner.job import send

Answerer = Callable[[list[Any]], tuple[bool, object]]
"""Takes a question of dbt's. Gives whether it is refused, and the answer or the reason."""

_IDLE_SECONDS = 0.25
# dbt changes to the candidate's folder, so the current folder must not stay on the path.
_PROGRAM = (
    "import sys; sys.path[:] = filter(None, [*sys.path, *{!r}]); "
    f"from {__package__}.in_dbt.main import main; main()"
)
_VARIABLES = {"DO_NOT_TRACK": "1", "PYTHONHASHSEED": "0", "PYTHONWARNINGS": "ignore"}


def _no_node(_: list[Any]) -> tuple[bool, object]:
    return True, "no node is running"


class DbtProcess:
    def __init__(self, connection: socket.socket) -> None:
        self.meanwhile: Callable[[], object] = lambda: None
        self._socket = connection
        self._lines = connection.makefile("rb")

    def invoke(
        self, command: Sequence[str], settings: Mapping[str, object], writable: Sequence[Path]
    ) -> Any:
        """Start a command. It goes by the socket, as anyone could read it in `ps`.

        From then on, the process can write only to `writable`. A later command cannot widen that.
        """
        self._send((command[0], list(command[1:]), settings, [*map(str, writable)]))
        kind, *details = self._outcome(_no_node)
        if kind == "done":
            return details[0]
        message, is_setup = details
        raise (ValueError if is_setup else CannotPriceError)(f"dbt failed: {short(message)}")

    def run(self, key: str, answer: Answerer) -> Mapping[str, str]:
        """Run one node. Returns its `error`, which may be empty, and its compiled `code`."""
        outcome: Mapping[str, str] = self.request("run", key, answer=answer)
        return outcome

    def request(self, *request: object, answer: Answerer = _no_node) -> Any:
        """Call a method of the `Rehearser` of a command that has started."""
        self._send(request)
        message = self._outcome(answer)
        if message[0] == "failed":
            raise RuntimeError(f"dbt stopped: {short(message[1])}")
        return message[1]

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def _outcome(self, answer: Answerer) -> list[Any]:
        while (message := self._receive())[0] not in ("done", "failed"):
            self._send(answer(message))
        return message

    def _send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # the next read will tell
            send(self._socket, pickle.dumps(message))

    def _receive(self) -> list[Any]:
        self.meanwhile()
        while not select.select([self._socket], [], [], _IDLE_SECONDS)[0]:
            self.meanwhile()
        with contextlib.suppress(ConnectionError):
            if line := self._lines.readline():
                return list(json.loads(line))
        raise RuntimeError("dbt's process ended before it answered")


@contextlib.contextmanager
def start_dbt(
    folder: Path, env: Mapping[str, str], adapter: str, count: int
) -> Iterator[list[DbtProcess]]:
    """One process for each project. `adapter` is imported ahead of need."""
    with contextlib.ExitStack() as stack:
        pairs = [[stack.enter_context(end) for end in socket.socketpair()] for _ in range(count)]
        theirs = [end.fileno() for _, end in pairs]
        process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM.format(sys.path), adapter, *map(str, theirs)],
            cwd=folder,
            env={**env, **_VARIABLES},
            stdin=subprocess.DEVNULL,
            pass_fds=theirs,
        )
        for _, end in pairs:
            end.close()
        processes = [DbtProcess(ours) for ours, _ in pairs]
        try:
            yield processes
        finally:
            for each in processes:
                each.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
            process.kill()
            process.wait()


def short(message: str) -> str:
    text = clip(one_line(message), 1000)
    return text.rstrip(".") + confinement.HINT if confinement.mentions_denial(text) else text
