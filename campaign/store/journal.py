"""`.kapso/journal.jsonl`: an append-only file with one event on each line."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from kapso_cost.campaign.model.events import Event
from kapso_cost.campaign.model.table import TABLE
from kapso_cost.campaign.store import files

_KINDS = {kind.__name__: kind for _, kind in TABLE}


class Journal:
    def __init__(self, path: Path, length: int) -> None:
        """Append after `length` bytes. Anything beyond is a half-written line, and is dropped."""
        self.path, self.length = path, length
        with files.writing(path):
            self._file = open(path, "ab", buffering=0)  # noqa: SIM115 (see `close`)
            self._file.truncate(length)
            files.sync(path.parent)

    def append(self, event: Event) -> None:
        """On disk when this returns, and absent when it raises."""
        line = encode(event)
        with files.writing(self.path):
            try:
                written = 0
                while written < len(line):
                    written += self._file.write(line[written:])
                os.fdatasync(self._file.fileno())
            except OSError:
                with contextlib.suppress(OSError):
                    self._file.truncate(self.length)
                raise
        self.length += len(line)

    def is_at(self, path: Path) -> bool:
        return files.is_at(self._file.fileno(), path)

    def close(self) -> None:
        self._file.close()


def encode(event: Event) -> bytes:
    fields = {"event": type(event).__name__, **event.model_dump()}
    return json.dumps(fields, allow_nan=False).encode() + b"\n"


def decode(fields: Any) -> Event:
    """The event in a line's parsed JSON. Raises ValueError."""
    if not isinstance(fields, dict) or not (kind := _KINDS.get(str(fields.pop("event", "")))):
        raise ValueError("a line is no event")
    return kind.model_validate(fields)


def lines_after(path: Path, offset: int) -> list[bytes] | None:
    """The whole lines after an offset, or None if there is no journal. Raises ValueError."""
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size < offset:
                raise ValueError(f"it is shorter than {offset} bytes")
            file.seek(offset)
            return file.read().split(b"\n")[:-1]
    except FileNotFoundError:
        return None
