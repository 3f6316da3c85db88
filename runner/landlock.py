"""Using Landlock to let a process write only to a few paths: see landlock(7).

The host builds a ruleset, and sends its descriptor along with the job. A rule applies to the file
that a path named at that time, even if the path is later replaced.
"""

import contextlib
import ctypes
import os
import stat
import struct
import sys
from collections.abc import Iterable, Iterator

from kapso_cost.contract.errors import ConfigError

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # system calls
_ASK_FOR_VERSION = 1
_PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38
_OLDEST_VERSION = 3  # an older one cannot deny `truncate`

_FILE_RIGHTS = 1 << 1 | 1 << 14  # WRITE_FILE and TRUNCATE
_FOLDER_RIGHTS = _FILE_RIGHTS | 0b11_1111_1111 << 4  # each REMOVE_ and MAKE_, and REFER

_libc = ctypes.CDLL(None, use_errno=True)


def is_supported() -> bool:
    return _version() >= _OLDEST_VERSION


def why_unsupported() -> str:
    version = _version()
    found = f"only version {version}" if version else "none, or it is switched off or blocked"
    needed = f"Landlock {_OLDEST_VERSION} or later, as in Linux 6.2"
    return f"confinement needs {needed}, and this kernel has {found}"


def require_support() -> None:
    """Raise `ConfigError` unless this kernel can confine a process."""
    if not is_supported():
        remedy = "to go on unconfined, leave out `writable` and `confine`"
        raise ConfigError(f"{why_unsupported()}; {remedy}")


@contextlib.contextmanager
def ruleset(writable: Iterable[str | os.PathLike[str]]) -> Iterator[int]:
    """Yield the descriptor of rules that allow writes only to these files and folders."""
    require_support()
    descriptor = _system_call(_CREATE_RULESET, struct.pack("=Q", _FOLDER_RIGHTS), 8, 0)
    try:
        for path in writable:
            _allow(descriptor, path)
        yield descriptor
    finally:
        os.close(descriptor)


def enforce(descriptor: int) -> None:
    """Apply a ruleset to this thread and all that it starts, permanently. Closes `descriptor`."""
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _system_call(_RESTRICT_SELF, descriptor, 0)
    os.close(descriptor)


def _version() -> int:
    """The version of the kernel's Landlock, or 0 without one."""
    with contextlib.suppress(OSError):
        if sys.platform == "linux":
            return _system_call(_CREATE_RULESET, 0, 0, _ASK_FOR_VERSION)
    return 0


def _allow(descriptor: int, path: str | os.PathLike[str]) -> None:
    try:
        target = os.open(path, os.O_PATH)
    except OSError as error:
        remedy = "; create it first" if isinstance(error, FileNotFoundError) else ""
        raise ConfigError(f"cannot make {path} writable: {error.strerror}{remedy}") from None
    try:
        rights = _FOLDER_RIGHTS if stat.S_ISDIR(os.fstat(target).st_mode) else _FILE_RIGHTS
        _system_call(_ADD_RULE, descriptor, _PATH_BENEATH, struct.pack("=Qi", rights, target), 0)
    finally:
        os.close(target)


def _system_call(*arguments: int | bytes) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if (result := _libc.syscall(*words)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)
