"""Finding the `KAPSO_EVAL_MANIFEST` lines in an evaluator's output, which may be huge."""

import contextlib
import json
import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from kapso_cost.admission import MeasuredCost
from kapso_cost.campaign.model.campaign import MARKER
from kapso_cost.contract.text import size
from kapso_cost.contract.values import Metadata, explain

MAX_LINE_BYTES = 2**20

_MARKER = MARKER.encode()
_MARKED = re.compile(rb"%s\b([^\r\n]*)" % _MARKER)
_LINE_START = re.compile(rb"[\r\n][ \t]{0,100}\Z")
_ESCAPE = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]|\x1b\(B")
_LEAD_BYTES = 200
_JSON_OBJECT: TypeAdapter[dict[str, Any]] = TypeAdapter(Metadata)


@dataclass(frozen=True)
class Findings:
    """The last manifest or its error, and the last valid cost in any manifest."""

    manifest: dict[str, Any] = field(default_factory=dict)
    error: str = ""
    cost: MeasuredCost | None = None
    cost_error: str = ""
    is_found: bool = False


def combined(stdout: Findings, stderr: Findings) -> Findings:
    """The findings of both streams. stdout wins, and stderr fills in what it lacks."""
    if not stdout.is_found:
        return stderr
    return stdout if stdout.cost or stdout.cost_error else replace(stdout, cost=stderr.cost)


class Scanner:
    """Finds the manifests in one stream, piece by piece. With no unit, costs are not read."""

    def __init__(self, unit: str | None) -> None:
        self._unit = unit
        self._found = Findings()
        self._line = b"\n"  # the unfinished line, with the newline before it

    def feed(self, data: bytes) -> None:
        text = self._line + data
        end = max(0, text.rfind(b"\n"), text.rfind(b"\r"))
        self._found = self._scan(text[:end])
        self._line = _shortened(text[end:])

    def findings(self) -> Findings:
        """The findings so far, counting the unfinished last line."""
        return self._scan(self._line)

    def _scan(self, text: bytes) -> Findings:
        found = self._found
        for match in _MARKED.finditer(text):
            if _LINE_START.search(text[max(0, match.start() - _LEAD_BYTES) : match.start()]):
                try:
                    found = self._with(found, _parse(match[1]))
                except ValueError as error:
                    problem = f"the {MARKER} line is malformed: {error}"
                    found = replace(found, manifest={}, error=problem, is_found=True)
            elif manifest := _in_mid_line(match[1]):
                found = self._with(found, manifest)
        return found

    def _with(self, found: Findings, manifest: dict[str, Any]) -> Findings:
        found = replace(found, manifest=manifest, error="", is_found=True)
        if self._unit is None:
            manifest.pop("cost", None)
        elif (cost := manifest.get("cost")) is not None:
            try:
                return replace(found, cost=MeasuredCost.parse(cost, self._unit), cost_error="")
            except ValueError as error:
                return replace(found, cost_error=str(error))
        return found


def _shortened(line: bytes) -> bytes:
    """Trim an unfinished line to the part that could still hold a manifest."""
    if (start := line.find(_MARKER)) < 0:
        return line[-_LEAD_BYTES:]
    return line[max(0, start - _LEAD_BYTES) :][: MAX_LINE_BYTES + 2 * _LEAD_BYTES]


def _in_mid_line(rest: bytes) -> dict[str, Any] | None:
    """Parse a manifest in mid-line. It needs a known key, as a log may only mention one."""
    for text in dict.fromkeys([rest, rest.rpartition(_MARKER)[2]]):
        with contextlib.suppress(ValueError):
            if (manifest := _parse(text)).keys() & {"score", "cost", "valid"}:
                return manifest
    return None


def _parse(line: bytes) -> dict[str, Any]:
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"it is over the limit of {size(MAX_LINE_BYTES)}")
    text = _ESCAPE.sub(b"", line).decode(errors="replace").strip()
    try:
        # A score that is NaN stays as text, so that the cost beside it still counts.
        content = json.loads(text, parse_constant=str, parse_float=_finite_or_text)
        return _JSON_OBJECT.validate_python(content)
    except ValidationError as error:
        raise ValueError(f"it {explain(error)}") from None
    except RecursionError as error:
        raise ValueError(error) from None


def _finite_or_text(text: str) -> float | str:
    return float(text) if math.isfinite(float(text)) else text
