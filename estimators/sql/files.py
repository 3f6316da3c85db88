"""Finding and reading a candidate's SQL files."""

import json
import re
from pathlib import Path

from kapso_cost.estimators.base import NoSuchFile, read


def read_files(root: Path, pattern: str) -> dict[str, str]:
    """The text of each file that matches. None at all is an error, and never a cost of zero."""
    glob = f"{pattern}/**/*.sql" if (root / pattern).is_dir() else pattern
    found = root.glob(re.sub(r"(?i)\.sql$", ".[sS][qQ][lL]", glob))
    names = [str(path.relative_to(root)) for path in sorted(found) if not path.is_dir()]
    if not names:
        raise NoSuchFile("No SQL file matches", root / pattern)
    return {name: _text(name, read(root, name)) for name in names}


def _text(name: str, content: bytes) -> str:
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not UTF-8 or UTF-16: {error}") from None
    if "\0" in text:  # an engine would stop reading there
        raise ValueError(f"{name} has a NUL character; save it as UTF-8")
    return re.sub(r"\r\n?", "\n", text)
