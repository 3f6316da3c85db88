"""Finding the `KAPSO_EVAL_MANIFEST` lines in an evaluator's logs, which may be huge."""

import contextlib
import json
import math
import os
import re
from collections.abc import Sequence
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
_CHUNK_BYTES = 2**20
_LEAD_BYTES = 200
_JSON_OBJECT: TypeAdapter[dict[str, Any]] = TypeAdapter(Metadata)


@dataclass(frozen=True)
class Findings:
    """The last manifest, or what is wrong with it, and the last sound cost in any."""

    manifest: dict[str, Any] = field(default_factory=dict)
    error: str = ""
    cost: MeasuredCost | None = None
    cost_error: str = ""
    is_found: bool = False


class Manifests:
    """Reads a run's stdout and stderr, each time from where it left off."""

    def __init__(self, descriptors: Sequence[int], unit: str | None) -> None:
        """With no unit, costs are not read."""
        self._streams = [_Stream(descriptor, unit) for descriptor in descriptors]

    def read(self) -> Findings:
        """What the output holds so far. stderr gives only what stdout lacks."""
        out, err = (stream.read() for stream in self._streams)
        if not out.is_found:
            return err
        return out if out.cost or out.cost_error else replace(out, cost=err.cost)


class _Stream:
    def __init__(self, descriptor: int, unit: str | None) -> None:
        self._descriptor, self._unit = descriptor, unit
        self._found = Findings()
        self._offset = 0
        self._line = b"\n"  # the unfinished one, from the break before it

    def read(self) -> Findings:
        length = os.fstat(self._descriptor).st_size
        if length < self._offset:  # `> /dev/stdout` starts a log again
            self._offset, self._line = 0, b"\n"
        while self._offset < length and (
            chunk := os.pread(self._descriptor, _CHUNK_BYTES, self._offset)
        ):
            self._offset += len(chunk)
            text = self._line + chunk
            end = max(0, text.rfind(b"\n"), text.rfind(b"\r"))
            self._found = self._scan(text[:end])
            self._line = _shortened(text[end:])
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
    """As much of an unfinished line as could matter."""
    if (start := line.find(_MARKER)) < 0:
        return line[-_LEAD_BYTES:]
    return line[max(0, start - _LEAD_BYTES) :][: MAX_LINE_BYTES + 2 * _LEAD_BYTES]


def _in_mid_line(rest: bytes) -> dict[str, Any] | None:
    """The manifest after a marker in mid-line. That may be a mention, so it needs a known key."""
    for text in dict.fromkeys([rest, rest.rpartition(_MARKER)[2]]):
        with contextlib.suppress(ValueError):
            if (manifest := _parse(text)).keys() & {"score", "cost"}:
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
