"""What has changed in the files of a dbt project, and does not show in the SQL that it sends."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from kapso_cost.estimators.verifying.project import ItemAtRef, named_by

TEMPLATES = (".sql", ".yml", ".yaml")

_TAG = re.compile(r"\{#.*?#\}|\{%[-+]?\s*(\w+).*?%\}|\{\{.*?\}\}", re.DOTALL)
_OF_THE_RUN = re.compile(
    r"\b(el)?if\b.*\b(target\b(?!\.type)|flags\b|should_full_refresh\b|(env_)?var\s*\()", re.DOTALL
)
_DATA_FILE = re.compile(r"(?i)[\w*?-][\w*?.-]{0,255}\.(?:[ct]sv|\w*json\w*|parquet|xlsx|txt|gz)\b")


def changed_branches(base: Path, root: Path, changed: Sequence[str]) -> dict[str, ItemAtRef]:
    """The files that may now give other SQL under another target, flag or variable."""
    problem = "an `if` on the target, a flag or a variable has changed, and only one case is run"
    return {
        path: ItemAtRef(problem=problem)
        for path in changed
        if path.endswith(TEMPLATES) and (base / path).is_file() and (root / path).is_file()
        if list(_branches(_read(base / path))) != list(_branches(_read(root / path)))
    }


def data_readers(root: Path, project: PurePath, paths: Sequence[str]) -> dict[str, ItemAtRef]:
    """The project's files that name a data file among `paths`."""
    files = [file.relative_to(root) for file in (root / project).rglob("*")] if paths else ()
    return {
        str(file): ItemAtRef(problem=f"it may read {path}, which has changed")
        for file in files
        if file.suffix in TEMPLATES and (root / file).is_file()
        if not any(part.startswith(".") for part in file.parts)  # such as our copies for dbt
        for path in named_by(_DATA_FILE.findall(_read(root / file)), paths)
    }


def _branches(text: str) -> Iterator[list[str]]:
    """The words of each whole `if` that hangs on how dbt is run."""
    starts: list[int] = []  # of the open blocks
    wanted: set[int] = set()
    for tag in _TAG.finditer(text):
        hangs = not tag[0].startswith("{#") and _OF_THE_RUN.search(tag[0])
        if tag[1] == "if":
            starts.append(tag.start())
        if hangs and tag[1] in ("if", "elif"):
            wanted.update(starts[-1:])
        elif hangs:
            yield tag[0].split()
        elif tag[1] == "endif" and starts and (start := starts.pop()) in wanted:
            yield text[start : tag.end()].split()


def _read(path: Path) -> str:
    return path.read_text("utf-8", errors="replace")
