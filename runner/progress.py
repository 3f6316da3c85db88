"""A slow estimator's progress, which a terminal shows and a timeout's message quotes."""

import os
import sys
import time
from collections.abc import Callable

SHOWN = "KAPSO_COST_PROGRESS"  # the command sets it when a person is watching
MARK = b"\x01"  # starts each progress line; they come before a child's answer

_SEND_SECONDS = 0.25
_SHOW_SECONDS = 3


class _Progress:
    def __init__(self) -> None:
        self.send: Callable[[bytes], object] = len
        self._stage, self._sent, self._shown = "", 0.0, 0.0

    def report(self, stage: str, done: int | None = None, count: int = 0) -> None:
        now = time.monotonic()
        if stage == self._stage and now < self._sent + _SEND_SECONDS:
            return
        self._stage, self._sent, self._shown = stage, now, self._shown or now
        text = stage if done is None else f"{stage}, with {done:,} of {count:,} done"
        self.send(MARK + text.encode() + b"\n")
        if os.environ.get(SHOWN) and now > self._shown + _SHOW_SECONDS:
            self._shown = now
            sys.stderr.write(f"{text}\n")
            sys.stderr.flush()


_progress = _Progress()
report = _progress.report
"""Name the stage that has begun, as in "rehearsing dbt's nodes". It is cheap enough for a loop."""


def send_to(descriptor: int) -> None:
    """Have this process, a child, tell its host of each stage."""
    _progress.send = lambda line: os.write(descriptor, line)


def take_stage(received: bytearray) -> str:
    """Remove the whole lines of progress from the start of a reply. Returns the last, if any."""
    stage = b""
    while received.startswith(MARK) and (end := received.find(b"\n")) > 0:
        stage, received[: end + 1] = bytes(received[1:end]), b""
    return stage.decode(errors="replace")
