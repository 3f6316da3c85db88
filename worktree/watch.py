"""Learning from the kernel what changed in a tree: see inotify(7).

Unlike the tree's index and timestamps, an estimator cannot forge this. It also costs nothing for
files that nobody touched.
"""

import ctypes
import errno
import os
import struct
import weakref
from collections.abc import Iterable

# MODIFY, ATTRIB, CLOSE_WRITE (the only sign of a write through mmap),
# MOVED_FROM, MOVED_TO, CREATE, DELETE and DELETE_SELF.
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400
_DONT_FOLLOW = 0x2000000
_WATCH_GONE = 0x8000
_EVENT = struct.Struct("iIII")

EVERYTHING = b""
"""Among the changed paths, this is the root: nothing in the tree can be trusted."""

_libc = ctypes.CDLL(None, use_errno=True)


class Watch:
    """The record of which paths in a tree were touched.

    Where there is no inotify, or its limits are reached, EVERYTHING has always changed.
    """

    def __init__(self, *, enabled: bool) -> None:
        self._paths: dict[int, bytes] = {}
        self._changed: set[bytes] = set()
        self._events = None
        self.exhausted = False  # whether it is a limit that stopped it
        if enabled and hasattr(_libc, "inotify_init1"):
            descriptor = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            if descriptor < 0:
                self._give_up()
            else:
                self._events = os.fdopen(descriptor, "rb", buffering=0)
                weakref.finalize(self, self._events.close)

    def start(self, root: bytes, written: Iterable[bytes]) -> None:
        """Add these files and their folders to those watched, and forget the changes so far."""
        # Files are watched as well as folders, because a folder gets no event for a write through a
        # hard link elsewhere.
        seen: set[bytes] = set()
        for path in (EVERYTHING, *written):
            while self._events and path not in seen:
                seen.add(path)
                number = _libc.inotify_add_watch(
                    self._events.fileno(), os.path.join(root, path), _CHANGES | _DONT_FOLLOW
                )
                self._paths[number] = path
                path = path.rpartition(b"/")[0]
                if number < 0:
                    self._give_up()
        self.changed()
        self._changed = set()

    def changed(self) -> set[bytes]:
        """The paths that were touched since `start`."""
        if self._events is None:
            return {EVERYTHING}
        while events := self._events.read(2**16):
            offset = 0
            while offset < len(events):
                number, mask, _, length = _EVENT.unpack_from(events, offset)
                offset += _EVENT.size + length
                name = events[offset - length : offset].rstrip(b"\0")
                if number not in self._paths:  # the queue overflowed
                    self._changed.add(EVERYTHING)
                    continue
                path = self._paths.pop(number) if mask & _WATCH_GONE else self._paths[number]
                self._changed.add(os.path.join(path, name) if name else path)
        return set(self._changed)

    def close(self) -> None:
        if self._events:
            self._events.close()
        self._events = None
        self._paths.clear()

    def _give_up(self) -> None:
        self.exhausted = ctypes.get_errno() in (errno.EMFILE, errno.ENOSPC)
        self.close()
