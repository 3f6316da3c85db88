"""Starting, adopting and ending the processes below this one."""

import contextlib
import ctypes
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Container, Mapping
from typing import Any

import psutil

_GRACE_SECONDS = 0.5
_GIVE_UP_SECONDS = 10.0  # we cannot kill another user's process, or one stuck in the kernel
_PR_SET_CHILD_SUBREAPER = 36
_SHUTDOWN_SIGNALS: dict[int, Any] = {
    signal.SIGHUP: signal.SIG_DFL,
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}

_libc = ctypes.CDLL(None)


def fork(main: Callable[[], object]) -> int:
    """Run `main` in a new process, which never returns into the caller's code."""
    if pid := os.fork():
        return pid
    try:
        main()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def enter(cwd: str, env: Mapping[str, str]) -> None:
    """Take on the host's working directory and environment."""
    os.chdir(cwd)
    if (inherited := dict(os.environ)) != env:
        for name in inherited.keys() - env.keys():
            del os.environ[name]
        os.environ.update({name: env[name] for name in env if inherited.get(name) != env[name]})
        time.tzset()


def adopt_orphans() -> None:
    """Become the parent of any descendant that loses its own, so that none slips away."""
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def survive_shutdown_signals() -> None:
    """Keep SIGHUP, SIGINT and SIGTERM from ending this process.

    systemd and Slurm signal every process at once. Servers and supervisors must survive that, to
    end any job that ignores the signal.
    """
    for number in _SHUTDOWN_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, which children inherit
            signal.signal(number, _do_nothing)


def restore_shutdown_signals() -> None:
    """Give SIGHUP, SIGINT and SIGTERM their usual effect again."""
    for number, default in _SHUTDOWN_SIGNALS.items():
        if signal.getsignal(number) is _do_nothing:
            signal.signal(number, default)


def _do_nothing(*_: object) -> None:
    pass


class ChildExits:
    """A source for `select` that becomes readable when a child exits."""

    def __init__(self) -> None:
        self._read, self._write = os.pipe()
        os.set_blocking(self._write, False)
        signal.signal(signal.SIGCHLD, _do_nothing)
        signal.set_wakeup_fd(self._write, warn_on_full_buffer=False)

    def fileno(self) -> int:
        return self._read

    def clear(self) -> None:
        os.read(self._read, 4096)

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.close(self._read)
        os.close(self._write)


def end_descendants(spare: Container[int] = ()) -> list[str]:
    """End and reap all processes below this one, and name those that were alive.

    Each gets SIGTERM, and after a short grace SIGKILL. The children in `spare` are left
    alone, with all that is below them.
    """
    start = time.monotonic()
    warned: dict[psutil.Process, str] = {}
    while (processes := _descendants(spare)) and time.monotonic() - start < _GIVE_UP_SECONDS:
        for process in processes:
            with contextlib.suppress(psutil.Error, ChildProcessError):
                if time.monotonic() - start > _GRACE_SECONDS:
                    process.kill()
                elif process not in warned and process.status() != psutil.STATUS_ZOMBIE:
                    warned[process] = process.name()
                    process.terminate()
                os.waitpid(process.pid, os.WNOHANG)
        time.sleep(0.005)
    return sorted(warned.values())


def _descendants(spare: Container[int]) -> list[psutil.Process]:
    if not spare:  # or this could reap a spared child
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:  # the usual answer, and far quicker than the process table
            return []
    found = []
    for child in psutil.Process().children():
        if child.pid not in spare:
            found.append(child)
            with contextlib.suppress(psutil.Error):
                found += child.children(recursive=True)
    return found
