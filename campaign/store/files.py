"""The `.kapso/` folder: who owns it, and writes that are whole or not at all."""

import contextlib
import fcntl
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from kapso_cost.campaign.model.campaign import now
from kapso_cost.contract.errors import CampaignError

FOLDER = ".kapso"
CHECKPOINT = "run_state.json"
STATUS = "status.json"


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the campaign's only writer. The kernel drops the lock if this process dies."""
    with contextlib.ExitStack() as stack:
        with writing(folder):
            folder.mkdir(exist_ok=True)
            lock = stack.enter_context(open(folder / "lock", "a+b", buffering=0))
            if not _claim(lock):
                owner = (folder / "lock").read_text("utf-8", "replace") or "another process"
                raise CampaignError(f"the campaign in {folder} is being run by {owner}")
            stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # a fork of ours may hold a copy
            if not (folder / ".gitignore").exists():
                replace(folder / ".gitignore", b"*\n")
            lock.truncate(0)
            lock.write(f"pid {os.getpid()} on {socket.gethostname()}, since {now()}".encode())
        yield


def _claim(lock: IO[bytes]) -> bool:
    """Tries for a moment: a git that a killed owner was just starting holds a copy until exec."""
    for _ in range(20):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(0.05)
    return False


def replace(path: Path, content: bytes) -> None:
    """On disk when this returns. If it fails or is killed, the old content stands."""
    draft = path.with_name(f"{path.name}.new")
    with writing(path):
        try:
            with open(draft, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CampaignError(
            f"cannot write {path}: {error.strerror}. What was recorded is intact, "
            "so put that right, and resume"
        ) from error
