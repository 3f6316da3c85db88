"""Making a forked child start and exit like a fresh Python process.

Python's own shutdown would write to every page that the child shares with the server, which takes
longer than most estimates. So this does only the parts that have visible effects.
"""

import atexit
import contextlib
import ctypes
import gc
import io
import os
import sys
import tempfile
import weakref
from typing import Any, NoReturn

# These register their handler once, on import.
_EXIT_HANDLERS = {"logging": "shutdown", "multiprocessing.util": "_exit_function"}
_FILE_TYPES = (io.IOBase.__mro__[1], tempfile._TemporaryFileWrapper)  # the first is `_io._IOBase`
# Text goes through any wrapper, such as gzip's, then a buffer, then the descriptor.
_DEPTH: dict[type, int] = {
    io.TextIOWrapper: 0,
    io.BufferedWriter: 2,
    io.BufferedRandom: 2,
    io.FileIO: 3,
}

_libc = ctypes.CDLL(None)


def begin() -> None:
    """Drop the exit handlers and the random state that were inherited from the server."""
    atexit._clear()
    finalize: Any = weakref.finalize
    finalize._registered_with_atexit = False
    for finalizer in list(finalize._registry):
        finalizer.atexit = False
    for module, handler in _EXIT_HANDLERS.items():
        if module in sys.modules:
            atexit.register(getattr(sys.modules[module], handler))
    if "numpy.random" in sys.modules:  # `random` reseeds itself
        sys.modules["numpy.random"].seed()
    tempfile.tempdir = None
    del sys.argv[1:]


def end() -> NoReturn:
    """Run the exit handlers, close the files that were written to, and exit.

    Threads and processes that are still running are not waited for.
    """
    try:
        if "multiprocessing.process" in sys.modules:
            sys.modules["multiprocessing.process"]._children.clear()
        atexit._run_exitfuncs()
        _close_files()
    finally:
        os._exit(0)


def _close_files() -> None:
    standard = [sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__]
    for stream in filter(None, standard):
        with contextlib.suppress(Exception):
            stream.flush()
    # The server's own objects are frozen, and so are not among these.
    files: list[Any] = [each for each in gc.get_objects() if issubclass(type(each), _FILE_TYPES)]
    for file in sorted(files, key=lambda file: _DEPTH.get(type(file), 1)):
        with contextlib.suppress(Exception):
            if file.writable():  # closing a reader would wait for a thread that is reading it
                file.close()
    _libc.fflush(None)
