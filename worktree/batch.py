"""git commands that stay running, because starting one takes longer than its answer.

They are started again when the settings, packs or history change. Anything unusual, such as a new
path, a filter, a long answer or an error, gets a git command of its own. We never parse objects.
"""

import os
import threading
import weakref

from kapso_cost.worktree.command import Git, Process

_Running = tuple[object, Process]  # its arguments and state, and the process


class Batches:
    """Running git commands, with at most one idle process for each. Thread-safe.

    A running git caches settings, packs and replace refs. So each question comes with a `state`
    that represents those, and the process is restarted when the state changes.
    """

    def __init__(self) -> None:
        self._idle: dict[str, _Running] = {}
        self._lock = threading.Lock()
        self.close = weakref.finalize(self, _end_all, self._idle, os.getpid())

    def ask(self, git: Git, args: tuple[str, ...], lines: bytes, state: object) -> bytes | None:
        """Send lines to a running git, and return its answer.

        Returns None if git wrote to stderr, died, or gave a long answer. The caller should then run
        the command by itself.
        """
        purpose = (args, state)
        with self._lock:
            started_for, process = self._idle.pop(args[0], (None, None))
        if process and started_for != purpose:
            process.end()
        if not process or started_for != purpose:
            process = git.start(*args)
        answer = None
        try:
            answer = process.ask(lines)
            return answer
        finally:
            if answer is None or not self._keep(args[0], (purpose, process)):
                process.end()

    def _keep(self, command: str, running: _Running) -> bool:
        with self._lock:
            return self.close.alive and self._idle.setdefault(command, running) is running


def _end_all(idle: dict[str, _Running], owner: int) -> None:
    while idle and os.getpid() == owner:  # a forked copy of the owner also runs its finalizers
        _, (_, process) = idle.popitem()
        process.end()
