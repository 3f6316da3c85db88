"""Temporary folders that go away even when their owner is killed.

The owner holds a lock on its folder, and the kernel drops that lock when the owner dies. So a
folder that can be locked is abandoned, and the next process removes it.
"""

import contextlib
import fcntl
import os
import re
import shutil
import stat
import subprocess
import tempfile
import weakref
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_NAME = re.compile(r"kapso-cost-[0-9a-f]{24}")


class Scratch:
    """A new folder that only this user can read. `sweep` first removes abandoned ones."""

    def __init__(self, parent: Path | None = None, *, sweep: bool = True) -> None:
        parent = parent or Path(tempfile.gettempdir()).resolve()
        if sweep:
            _sweep(parent)
        lock = None
        while lock is None:  # another process may sweep it before it is locked
            self.path = parent / f"kapso-cost-{os.urandom(12).hex()}"
            self.path.mkdir(mode=0o700)
            lock = _claim(self.path)
        self.close = weakref.finalize(self, _release, self.path, lock, os.getpid())


def remove(path: str | Path) -> None:
    """Remove whatever is at `path`, if anything, without following a link."""
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return
    if not stat.S_ISDIR(mode):
        os.unlink(path)
        return
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):  # read-only folders, or nesting too deep for Python
        unlock = ["find", path, "-type", "d", "!", "-perm", "-700"]
        for command in ([*unlock, "-exec", "chmod", "u+rwx", "{}", ";"], ["rm", "-rf", path]):
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        if os.path.lexists(path):
            raise


def remove_side_by_side(paths: Iterable[Path]) -> None:
    """Remove paths in parallel, ignoring errors. A later `remove` reports them."""
    # RuntimeError: no thread can start while the interpreter shuts down.
    with contextlib.suppress(OSError, RuntimeError), ThreadPoolExecutor(os.cpu_count()) as threads:
        threads.map(remove, paths)


def _claim(folder: Path) -> int | None:
    """A descriptor that locks `folder`, or None when it is in use or gone."""
    try:
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except FileNotFoundError:
        return None
    with contextlib.suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        folder.stat()  # whoever held the lock before may have removed it
        return lock
    os.close(lock)
    return None


def _release(folder: Path, lock: int, owner: int) -> None:
    try:
        if os.getpid() == owner:  # a forked copy of the owner also runs its finalizers
            with contextlib.suppress(OSError):  # the next sweep removes what is left
                remove(folder)
    finally:
        os.close(lock)


def _sweep(parent: Path) -> None:
    for name in filter(_NAME.fullmatch, os.listdir(parent)):
        with contextlib.suppress(OSError):
            folder = parent / name
            if folder.lstat().st_uid == os.geteuid() and (lock := _claim(folder)) is not None:
                _release(folder, lock, os.getpid())
