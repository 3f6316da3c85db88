"""The two locks that make one process a campaign's only writer. Its death releases both.

One is on the git directory itself, which `git clean` never removes, and which
locking does not change. The other is on a file in `.kapso/`: it names the owner,
and holds between machines that share the folder.
"""

import contextlib
import fcntl
import os
import socket
import time
from pathlib import Path

from kapso_cost.campaign.model.campaign import now
from kapso_cost.campaign.store import files
from kapso_cost.contract.errors import CampaignError


class Lock(contextlib.ExitStack):
    """Locks the git directory at once, and the folder on `claim_folder`. Use it in `with`."""

    def __init__(self, git_dir: Path, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._file: int | None = None
        with files.writing(git_dir):
            self._claim(os.open(git_dir, os.O_RDONLY))

    def claim_folder(self) -> None:
        """Make the folder and its lock file, unless they are still there."""
        path, ignore = self._folder / files.LOCK, self._folder / ".gitignore"
        with files.writing(self._folder):
            if self._file is None or not files.is_at(self._file, path):
                self._folder.mkdir(exist_ok=True)
                self._file = self._claim(os.open(path, os.O_RDWR | os.O_CREAT, 0o666))
                os.truncate(self._file, 0)
                owner = f"pid {os.getpid()} on {socket.gethostname()}, since {now()}"
                os.write(self._file, owner.encode())
            if not ignore.exists():
                files.replace(ignore, [b"*\n"])

    def _claim(self, descriptor: int) -> int:
        # Retry briefly: a git process that a killed owner had just forked holds the lock until it
        # execs.
        for _ in range(20):
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.callback(os.close, descriptor)
                self.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a fork may hold a copy
                return descriptor
            time.sleep(0.05)
        os.close(descriptor)
        owner = ""
        with contextlib.suppress(OSError):
            owner = (self._folder / files.LOCK).read_text("utf-8", "replace")
        raise CampaignError(
            f"the campaign in {self._folder} is being run by {owner or 'another process'}"
        )
