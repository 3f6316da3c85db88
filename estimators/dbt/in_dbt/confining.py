"""Keeping a ref's Jinja from writing files, which dbt's tables offer it, as with `to_csv`."""

import errno
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kapso_cost.runner import landlock

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def confine(writable: Sequence[str]) -> None:
    """Deny this process, for good, any write outside these paths. The first is its TMPDIR."""
    os.environ["TMPDIR"] = tempfile.tempdir = writable[0]
    allowed = [os.path.realpath(path) for path in (*writable, os.devnull)]
    if landlock.is_supported():
        with landlock.ruleset(allowed) as ruleset:
            landlock.enforce(os.dup(ruleset))
        return

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        """Without the kernel's help, Python is asked. Jinja reaches a file only through Python."""
        is_a_write = event == "os.mkdir" or (event == "open" and arguments[2] & _WRITING)
        if is_a_write and not isinstance(path := arguments[0], int):
            real = Path(os.path.realpath(os.fsdecode(path)))
            if not any(map(real.is_relative_to, allowed)):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    sys.addaudithook(audit)
