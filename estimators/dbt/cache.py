"""What is kept between estimates: dbt's parse of `built_from`, and what its nodes sent.

Only the process that has `built_from` contributes, so no candidate's code can reach an entry. An
entry that cannot be read or written only makes an estimate slower.
"""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
MOST_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Cache:
    key: str  # a digest of all that the entry depends on

    @property
    def _folder(self) -> Path:
        home = os.environ.get("XDG_CACHE_HOME", "")
        return Path(home if os.path.isabs(home) else Path.home() / ".cache", "kapso-cost", "dbt")

    def read(self, parse: Path) -> dict[str, Any] | None:
        """Returns the entry's facts, and writes dbt's parse to `parse`."""
        path = self._folder / self.key
        with contextlib.suppress(OSError, ValueError, KeyError), path.open("rb") as file:
            facts: dict[str, Any] = json.loads(file.readline())
            is_ours = os.fstat(file.fileno()).st_uid == os.getuid()
            if is_ours and facts["format_version"] == FORMAT_VERSION:
                with parse.open("wb") as copy:
                    shutil.copyfileobj(file, copy)
                with contextlib.suppress(OSError):
                    path.touch()
                return facts
        return None

    def write(self, facts: dict[str, Any], parse: Path) -> None:
        with contextlib.suppress(OSError):
            for folder in (self._folder.parent, self._folder):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                file.write(json.dumps({**facts, "format_version": FORMAT_VERSION}).encode() + b"\n")
                file.write(parse.read_bytes())
            os.replace(file.name, self._folder / self.key)
        with contextlib.suppress(OSError):
            for path in self._past_the_limit():
                path.unlink(missing_ok=True)

    def _past_the_limit(self) -> Iterator[Path]:
        """The entries that were used longest ago."""
        room = MOST_BYTES
        for path in sorted(self._folder.iterdir(), key=lambda path: -path.stat().st_mtime):
            if (room := room - path.stat().st_size) < 0:
                yield path
