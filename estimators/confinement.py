"""Keeping a candidate's code from writing outside its worktree."""

import contextlib
import functools
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kapso_cost.runner import invocation, landlock
from kapso_cost.worktree.scratch import Scratch

HINT = ". It was confined: to let it write to a path, name that in `writable` or `--writable`"

# EACCES, EXDEV for a link or a move across the boundary, and SQLite's words for the first.
_DENIAL = re.compile(
    r"Permission denied|PermissionError|cross-device link|unable to open database|readonly database"
)
_DEVICES = [
    device
    for name in ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")
    if os.path.exists(device := f"/dev/{name}")
]
_SHARED_MEMORY = os.path.realpath("/dev/shm")
_LONGEST_TMPDIR = 64  # a socket's path has at most 107 bytes, and multiprocessing adds 32
_SHORT_FOLDER = Path("/tmp")


def can_confine() -> bool:
    return landlock.is_supported()


@contextlib.contextmanager
def confined_process(
    argv: Sequence[str],
    root: Path,
    *,
    env: Mapping[str, str] | None = None,
    protected: Path | None = None,
    **popen: Any,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a process that runs the code of the candidate in `root`. Leaving the block kills it.

    If `can_confine()`, it can write only to `root`, a TMPDIR of its own, and the caller's
    `writable` paths, less those within `protected`. Other keywords go to `Popen`.
    """
    env = dict(os.environ if env is None else env)
    with contextlib.ExitStack() as stack:
        if can_confine():
            allowed = writable_here() or shared_memory([root.resolve(), os.getcwd()])
            if protected:
                real = protected.resolve()
                allowed = [
                    path for path in allowed if not Path(path).resolve().is_relative_to(real)
                ]
            ruleset, env["TMPDIR"] = stack.enter_context(rules([root, *allowed]))
            popen["preexec_fn"] = functools.partial(landlock.enforce, ruleset)
        process = stack.enter_context(subprocess.Popen(argv, env=env, **popen))
        stack.callback(process.kill)
        yield process


@contextlib.contextmanager
def rules(writable: Iterable[str | os.PathLike[str]]) -> Iterator[tuple[int, str]]:
    """Yield a Landlock ruleset and a TMPDIR. It allows writes to that, `writable` and devices."""
    with _temporary() as folder, landlock.ruleset([*writable, folder, *_DEVICES]) as ruleset:
        yield ruleset, folder


def writable_here() -> Sequence[str]:
    """The paths that the current call, or one around it, has opened to the candidate's code."""
    return invocation.current.writable if invocation.current else ()


def shared_memory(work: Iterable[str | os.PathLike[str]]) -> list[str]:
    """/dev/shm, where multiprocessing makes its locks, unless a folder of `work` is in it.

    A rule covers all that lies below a folder, and there is no way to except a part.
    """
    holds_work = any(f"{folder}/".startswith(f"{_SHARED_MEMORY}/") for folder in work)
    return [] if holds_work or not os.path.isdir(_SHARED_MEMORY) else [_SHARED_MEMORY]


def mentions_denial(output: str) -> bool:
    return bool(_DENIAL.search(output))


def remove_abandoned_folders() -> None:
    """Remove the TMPDIR of a `confined_process` whose parent was killed."""
    for parent in (None, _SHORT_FOLDER):
        with contextlib.suppress(OSError):
            Scratch(parent, sweep=True).close()


@contextlib.contextmanager
def _temporary() -> Iterator[str]:
    """A private temporary folder. If its path is too long for a socket, a short symlink to it."""
    if tempfile.gettempdir() in writable_here():  # that of a confined call around us
        yield tempfile.gettempdir()
        return
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(contextlib.closing(Scratch(sweep=False))).path
        if len(bytes(folder)) > _LONGEST_TMPDIR:
            with contextlib.suppress(OSError):
                link = stack.enter_context(contextlib.closing(Scratch(_SHORT_FOLDER))).path / "t"
                link.symlink_to(folder)
                folder = link
        yield str(folder)
