"""What a builder or an evaluator prints.

The output is scanned before it is written to the log, so a full disk hides neither a cost nor an
error.
"""

import contextlib
import itertools
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from kapso_cost.campaign.steps.manifest import Scanner
from kapso_cost.campaign.store.files import Logs, is_at, writing
from kapso_cost.contract.errors import CampaignError
from kapso_cost.contract.text import clip

_TAIL_BYTES = 2**14
_QUOTED_LENGTH = 1000
_SEARCHED_LINES = 30
_FRAME = re.compile(r'  File ".*", line \d+')
_ERROR = re.compile(r"(?!\s).*(error|exception|fatal|panic)", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]")


class Output:
    """The end of one stream, and its manifests. With no unit, their costs are not read."""

    def __init__(self, unit: str | None) -> None:
        self.manifests = Scanner(unit)
        self._end = b""

    @classmethod
    def read(cls, path: Path, unit: str | None) -> "Output":
        output = Output(unit)
        with open(path, "rb") as file:
            while chunk := file.read(2**20):
                output.feed(chunk)
        return output

    def feed(self, data: bytes) -> None:
        self.manifests.feed(data)
        self._end = (self._end + data)[-_TAIL_BYTES:]

    def tail(self, size: int = _TAIL_BYTES) -> str:
        return self._end[-size:].decode(errors="replace").strip()


class Log(Output):
    """Output that also goes to a file, until a write fails. That sets `error` and `failed_at`."""

    def __init__(self, path: Path, file: IO[bytes], unit: str | None) -> None:
        super().__init__(unit)
        self.error: CampaignError | None = None
        self.failed_at: float | None = None
        self._path, self._file = path, file

    def feed(self, data: bytes) -> None:
        try:
            with writing(self._path):
                written = 0
                while written < len(data) and not self.error:
                    written += self._file.write(data[written:])
        except CampaignError as error:
            self.error, self.failed_at = error, time.monotonic()
        super().feed(data)

    def restore(self) -> None:
        """Write the file again if it was removed while open, as by `git clean`."""
        if not is_at(self._file.fileno(), self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file.seek(0)
            with open(self._path, "wb") as copy:
                shutil.copyfileobj(self._file, copy)


@contextlib.contextmanager
def opened(paths: Logs, unit: str | None = None) -> Iterator[list[Log]]:
    """New, empty logs of stdout and stderr."""
    with contextlib.ExitStack() as stack:
        with writing(paths.stdout):
            paths.stdout.parent.mkdir(parents=True, exist_ok=True)
            logs = [Log(p, stack.enter_context(open(p, "w+b", buffering=0)), unit) for p in paths]
        yield logs
        for log in logs:
            with contextlib.suppress(OSError):
                log.restore()


def error_in(stderr: str) -> str:
    """The last error in a failed command's stderr, without lines such as `^^^`.

    That is the text after a Python traceback, else from the last line that mentions an error, else
    the last line.
    """
    lines = [line for line in stderr.splitlines() if _WORD.search(line)]
    if frames := [number for number, line in enumerate(lines) if _FRAME.match(line)]:
        found = list(itertools.dropwhile(lambda line: line[0].isspace(), lines[frames[-1] :]))
    else:
        lines = lines[-_SEARCHED_LINES:]
        starts = [number for number, line in enumerate(lines) if _ERROR.match(line)]
        found = lines[starts[-1] :] if starts else []
    return clip("\n".join(found or lines[-1:]).strip(), _QUOTED_LENGTH)
