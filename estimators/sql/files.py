"""Finding and reading a candidate's SQL files."""

import json
import re
from collections.abc import Sequence
from pathlib import Path, PurePath

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.base import NoSuchFile, read


def patterns(exclude: str | Sequence[str]) -> list[str]:
    listed = [exclude] if isinstance(exclude, str) else exclude
    if not isinstance(listed, list | tuple) or not all(isinstance(e, str) and e for e in listed):
        raise TypeError(f"exclude must be a file, folder or glob, or a list of them: {exclude!r}")
    for pattern in listed:
        if PurePath(pattern).is_absolute() or ".." in PurePath(pattern).parts:
            raise ValueError(f"exclude must lead down from the repository's root, not {pattern!r}")
    return list(listed)


def find_files(root: Path, files: str, exclude: Sequence[str]) -> tuple[list[str], list[str]]:
    """The files to price, and those left out. None at all is an error, and never a cost of zero."""
    names = [name for name in _matches(root, files) if not (root / name).is_dir()]
    if not names:
        raise NoSuchFile("No SQL file matches", root / files)
    excluded = {PurePath(name) for pattern in exclude for name in _matches(root, pattern)}
    left_out = [n for n in names if not excluded.isdisjoint([PurePath(n), *PurePath(n).parents])]
    return sorted(set(names) - set(left_out), key=PurePath), left_out


def _matches(root: Path, pattern: str) -> list[str]:
    if (root / pattern).is_file():  # whose name may have brackets
        return [str(PurePath(pattern))]
    glob = f"{pattern}/**/*.sql" if (root / pattern).is_dir() else pattern
    found = root.glob(re.sub(r"(?i)\.sql$", ".[sS][qQ][lL]", glob))
    return [str(path.relative_to(root)) for path in sorted(found)]


def read_sql(root: Path, name: str) -> str:
    try:
        content = read(root, name)
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise CannotPriceError(f"it is not UTF-8 or UTF-16: {error}") from None
    if "\0" in text:  # an engine would stop reading there
        raise CannotPriceError("it has a NUL character; save it as UTF-8")
    return re.sub(r"\r\n?", "\n", text)
