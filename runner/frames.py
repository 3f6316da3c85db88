"""Tracebacks and stacks with the estimator's frames, and without ours."""

import os
import re
import sys
import traceback
from collections.abc import Iterator

from kapso_cost.contract import text

_MAX_CHARACTERS = 2**15
_OUR_FRAMES = (
    *(os.path.join(folder, "") for folder in sys.modules["kapso_cost"].__path__),
    os.path.dirname(__file__) + os.sep,  # a separate folder in an editable install
    os.path.join(os.path.dirname(os.__file__), "importlib", ""),
    os.path.join(os.path.dirname(os.__file__), "asyncio", ""),
    os.path.join(os.path.dirname(os.__file__), "contextlib.py"),
    os.path.join(os.path.dirname(os.__file__), "functools.py"),
    os.path.join(os.path.dirname(os.__file__), "pkgutil.py"),
    os.path.dirname(text.__file__) + os.sep,
    "<frozen importlib",
)


def summary(error: BaseException) -> str:
    return text.clip("".join(traceback.format_exception_only(error)).strip(), 2000)


def own_frames(error: BaseException) -> str:
    """Format a traceback without our frames. Empty if none of the user's is left."""
    report = traceback.TracebackException.from_exception(error)
    links, any_frames = [report], False
    for link in links:
        link.stack[:] = [frame for frame in link.stack if not _is_ours(frame.filename)]
        any_frames |= bool(link.stack)
        links += filter(None, (link.__cause__, link.__context__))
    whole = "".join(report.format()) if any_frames else ""
    half = _MAX_CHARACTERS // 2
    return whole if len(whole) <= _MAX_CHARACTERS else f"{whole[:half]}\n...\n{whole[-half:]}"


def own_stacks(dump: str) -> str:
    """Remove our frames from the stacks that `faulthandler` wrote."""
    kept = []
    for line in dump.splitlines():
        frame = re.match(r'  File "(.*)", line', line)
        is_ours = frame and (_is_ours(frame[1]) or frame[1] == "<string>")  # the server's boot
        if not is_ours and not line.startswith("Extension modules"):
            kept.append(line)
    # A thread, or a process, that was wholly in our code leaves a bare heading.
    return re.sub(r"(?m)^.*call first\):$(?!\n  File)", "", "\n".join(kept)).strip()


def missing_file(error: BaseException) -> str | None:
    """The path of the `FileNotFoundError` behind `error`, if there is one."""
    for cause in _causes(error):
        if isinstance(cause, FileNotFoundError) and isinstance(cause.filename, str | os.PathLike):
            return os.path.realpath(cause.filename)
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):  # a chain can be a loop
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _is_ours(filename: str) -> bool:
    return filename.startswith(_OUR_FRAMES)
