"""The manifest of record: the last `KAPSO_EVAL_MANIFEST` line on an evaluator's stdout."""

import json
import math
import os
import re
from pathlib import Path
from typing import IO, Any

from pydantic import TypeAdapter, ValidationError

from kapso_cost.contract.text import size
from kapso_cost.contract.values import Metadata, explain

MARKER = "KAPSO_EVAL_MANIFEST"
MAX_LINE_BYTES = 2**20

_LINE_START = re.compile(rb"[\r\n][ \t]{0,100}%s\b" % MARKER.encode())
_CHUNK_BYTES = 2**20
_OVERLAP_BYTES = 200
_JSON_OBJECT: TypeAdapter[dict[str, Any]] = TypeAdapter(Metadata)


def read_manifest(log: Path) -> dict[str, Any]:
    """Empty when there is none. Raises ValueError when it is malformed."""
    with open(log, "rb") as file:
        if not _seek_last_marker(file):
            return {}
        line = file.readline(MAX_LINE_BYTES + 1)
    try:
        if len(line) > MAX_LINE_BYTES:
            raise ValueError(f"it is over the limit of {size(MAX_LINE_BYTES)}")
        text = line.decode(errors="replace").strip()
        # A score that is NaN stays as text, so that the cost beside it still counts.
        content = json.loads(text, parse_constant=str, parse_float=_finite_or_text)
        return _JSON_OBJECT.validate_python(content)
    except (ValueError, RecursionError) as error:
        problem = f"it {explain(error)}" if isinstance(error, ValidationError) else error
        raise ValueError(f"the {MARKER} line is malformed: {problem}") from None


def _seek_last_marker(file: IO[bytes]) -> bool:
    """Searches backwards, a chunk at a time: the log may be larger than memory."""
    for start in reversed(range(0, os.fstat(file.fileno()).st_size, _CHUNK_BYTES)):
        file.seek(start)
        lead = b"" if start else b"\n"
        chunk = lead + file.read(_CHUNK_BYTES + _OVERLAP_BYTES)
        if MARKER.encode() in chunk and (found := list(_LINE_START.finditer(chunk))):
            file.seek(start + found[-1].end() - len(lead))
            return True
    return False


def _finite_or_text(text: str) -> float | str:
    return float(text) if math.isfinite(float(text)) else text
