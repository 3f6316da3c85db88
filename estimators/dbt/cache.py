"""What is kept between estimates: dbt's parse of `built_from`, and what its nodes sent.

Only the process that has `built_from` contributes, so no candidate's code can reach an entry. An
entry that is damaged, or cannot be read or written, only makes an estimate slower.
"""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MOST_BYTES = 256 * 2**20


def folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME", "")
    return Path(home if os.path.isabs(home) else Path.home() / ".cache", "kapso-cost", "dbt")


@dataclass(frozen=True)
class Cache:
    """An entry has a checksum on one line, the facts as JSON on the next, and then the parse."""

    key: str  # a digest of all that the entry depends on, our own code included

    def read(self) -> tuple[dict[str, Any], bytes] | None:
        path = folder() / self.key
        with contextlib.suppress(OSError):
            checksum, _, body = path.read_bytes().partition(b"\n")
            if path.stat().st_uid == os.getuid() and checksum == _checksum(body):
                with contextlib.suppress(OSError):
                    path.touch()
                facts, _, parse = body.partition(b"\n")
                return json.loads(facts), parse
        return None

    def write(self, facts: dict[str, Any], parse: bytes) -> None:
        body = json.dumps(facts).encode() + b"\n" + parse
        with contextlib.suppress(OSError):
            for each in (folder().parent, folder()):
                each.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=folder(), delete=False) as file:
                file.writelines([_checksum(body), b"\n", body])
            os.replace(file.name, folder() / self.key)
        with contextlib.suppress(OSError):
            for path in _past_the_limit():
                path.unlink(missing_ok=True)


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


def _past_the_limit() -> Iterator[Path]:
    """The entries that were used longest ago."""
    room = MOST_BYTES
    for path in sorted(folder().iterdir(), key=lambda path: -path.stat().st_mtime):
        if (room := room - path.stat().st_size) < 0:
            yield path
